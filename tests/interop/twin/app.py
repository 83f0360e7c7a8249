"""Serves the Python half of the subject that TWIN_SUBJECT names, as `serve` in kit.mjs does."""

import os
import traceback

from starlette.responses import JSONResponse
from starlette.routing import Route

from agentsrt import Actor, AgentRoute, App
from interop.twin.kit import Host, Trial
from interop.twin.observations import plain
from interop.twin.subjects import cases_of, module_of

subject = os.environ["TWIN_SUBJECT"]
module, cases = module_of(subject), cases_of(subject)
classes = {
    each.__name__: each
    for each in (Host, *vars(module).values())
    if isinstance(each, type) and issubclass(each, Actor) and each.__module__.startswith("interop.")
}


async def run_case(t, asked):
    return await cases[asked["case"]].program(t)


async def read_notes(t, asked):
    return t.notes(classes[asked["cls"]], asked["name"])


async def call(t, asked):
    stub = t.get(classes[asked["cls"]], asked["name"])
    return await getattr(stub, asked["method"])(*asked["args"])


def route(path, work):
    async def answer(request):
        asked = await request.json()
        t = Trial(request.state.runtime, asked["prefix"], asked.get("input"))
        try:
            return JSONResponse({"observed": plain(await work(t, asked))})
        except Exception:
            return JSONResponse({"crashed": traceback.format_exc()})

    return Route(path, answer, methods=["POST"])


def name_in(request):
    return request.query_params["name"]


app = App(
    routes=[
        route("/case", run_case),
        route("/notes", read_notes),
        route("/call", call),
        *(AgentRoute(f"/actor/{name}", cls, name_in) for name, cls in classes.items()),
    ],
    settings=getattr(module, "SETTINGS", None),
)
