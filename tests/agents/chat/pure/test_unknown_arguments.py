"""An argument that a tool does not have is refused, wherever it is, and a valid one never is."""

import uuid
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NotRequired

import msgspec
import pydantic
import pytest
from hypothesis import given, settings, strategies as st
from jsonschema import Draft202012Validator
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from agentsrt import CopyError, Tool, tool
from agentsrt.agents.models.schemas import tool_schema
from agentsrt.agents.tools.unknown_arguments import check_known


class InStruct(msgspec.Struct, frozen=True):
    dry_run: bool = False


@dataclass
class InDataclass:
    dry_run: bool = False


class InDict(TypedDict):
    dry_run: NotRequired[bool]


class InModel(BaseModel):
    dry_run: bool = False


@pydantic.dataclasses.dataclass
class InTheirDataclass:
    dry_run: bool = False


class Holder(msgspec.Struct):
    inner: InModel


class Tree(BaseModel):
    dry_run: bool = False
    children: list["Tree"] = []


class Send(msgspec.Struct, tag=True):
    to: str = ""


class Wipe(msgspec.Struct, tag=True):
    dry_run: bool = False


class Allows(InModel):
    model_config = ConfigDict(extra="allow")


class Ignores(BaseModel):
    model_config = ConfigDict(extra="ignore")
    inner: InModel = InModel()


class Aliased(BaseModel):
    dry_run: bool = Field(False, validation_alias=AliasChoices("dry", "rehearse"))
    city: str = Field("", validation_alias=AliasPath("address", "city"))


class Renames(InModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)

    @pydantic.model_validator(mode="before")
    @classmethod
    def old_name(cls, data):
        return {**data, "dry_run": data["test"]} if "test" in data else data


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    dry_run: bool = False


def taking(annotation):
    def look(value):
        return value

    look.__annotations__ = {"value": annotation}
    return tool(look)


def is_offered(made, input):
    return Draft202012Validator(tool_schema(made._spec().parameters)).is_valid(input)


@pytest.mark.parametrize(
    ("annotation", "around", "place"),
    [
        *(
            (each, lambda it: it, "value")
            for each in (InStruct, InDataclass, InDict, InModel, InTheirDataclass, Renames)
        ),
        (InStruct | None, lambda it: it, "value"),
        (InModel | str | list[str], lambda it: it, "value"),
        (list[InDict], lambda it: [{}, it], "value[1]"),
        (frozenset[InStruct], lambda it: [it], "value[0]"),
        (tuple[int, InDataclass], lambda it: [1, it], "value[1]"),
        (dict[str, InModel], lambda it: {"any": it}, "value.any"),
        (dict[int, InStruct], lambda it: {"1": it}, "value.1"),
        (pydantic.RootModel[list[InModel]], lambda it: [it], "value[0]"),
        (Holder, lambda it: {"inner": it}, "value.inner"),
        (Ignores, lambda it: {"inner": it, "more": 1}, "value.inner"),
        (Tree, lambda it: {"children": [{"children": [it]}]}, "value.children[0].children[0]"),
        (Send | Wipe, lambda it: {"type": "Wipe", **it}, "value"),
        (
            Annotated[Cat | Dog, Field(discriminator="kind")],
            lambda it: {"kind": "dog", **it},
            "value",
        ),
    ],
)
async def test_a_misspelt_field_is_refused_at_any_depth(annotation, around, place):
    look = taking(annotation)
    right, wrong = ({"value": around({key: True})} for key in ("dry_run", "dryRun"))
    await look.run(right)
    with pytest.raises(CopyError) as raised:
        await look.run(wrong)
    assert str(raised.value).startswith(f"`{place}` has no field 'dryRun'. Did you mean 'dry_run'?")
    assert is_offered(look, right)


@pytest.mark.parametrize(
    "annotation", [Allows, Ignores, dict, dict[str, bool], Any, InStruct | Any]
)
async def test_a_type_that_takes_any_key_still_does(annotation):
    look, input = taking(annotation), {"value": {"other": True}}
    await look.run(input)
    assert is_offered(look, input)


@pytest.mark.parametrize(
    ("annotation", "key"),
    [(Aliased, "dry"), (Aliased, "rehearse"), (Aliased, "dry_run"), (Renames, "test")],
)
async def test_any_name_that_a_model_reads_is_known(annotation, key):
    assert (await taking(annotation).run({"value": {key: True}})).dry_run


async def test_an_alias_may_be_a_path():
    assert (await taking(Aliased).run({"value": {"address": {"city": "Oslo"}}})).city == "Oslo"


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Send | Wipe, {"type": "Send", "dry_run": True}),
        (Cat | Dog, {"kind": "cat", "dry_run": True}),
        (InModel | Cat, {"kind": "cat", "lives": 1, "dry_run": True}),
    ],
)
async def test_a_field_of_another_member_of_a_union_is_refused(annotation, value):
    with pytest.raises(CopyError, match="has no field 'dry_run'"):
        await taking(annotation).run({"value": value})


async def test_the_error_names_each_mistake_and_what_is_valid():
    @tool
    def send(month: str, dry_run: bool = False): ...

    @tool
    def ping(): ...

    with pytest.raises(CopyError) as raised:
        await send.run({"mnth": "May", "zzz": None})
    assert str(raised.value) == (
        "Object missing required field `month`. "
        "There is no argument 'mnth'. Did you mean 'month'? The valid ones are: month, dry_run. "
        "There is no argument 'zzz'. The valid ones are: month, dry_run. "
        "The tool did not run. Correct the call and make it again."
    )
    with pytest.raises(CopyError, match=r"no argument 'host'\. It takes none"):
        await ping.run({"host": "a"})
    with pytest.raises(CopyError, match="more unknown arguments") as raised:
        await ping.run({"x" * 5000 + str(number): 1 for number in range(100)})
    assert len(str(raised.value)) < 1000


A, B = {"properties": {"a": {}}}, {"properties": {"b": {}}}


@pytest.mark.parametrize(
    ("schema", "takes_more"),
    [
        ({"properties": {"a": {}, "b": {}}}, False),
        (A | {"required": ["b"]}, False),
        ({"allOf": [A, B]}, False),
        (A | {"anyOf": [B, {"required": ["a"]}]}, False),
        (A | {"$ref": "#/definitions/b", "definitions": {"b": B}}, False),
        (A | {"if": {"required": ["a"]}, "then": B}, False),
        (None, True),
        ({"type": "object"}, True),
        (A | {"additionalProperties": True}, True),
        (A | {"additionalProperties": {}}, True),
        (A | {"patternProperties": {"^[bc]": {}}}, True),
        (A | {"$ref": "other.json"}, True),
        ({"anyOf": [A, {"type": "object"}]}, True),
    ],
)
def test_a_json_schema_takes_more_than_it_lists_only_if_it_says_so(schema, takes_more):
    made, input = Tool("look", "", schema), {"a": 1, "b": 1}
    made._check_call(input)
    assert "other.json" in repr(schema) or is_offered(made, input)
    if takes_more:
        made._check_call(input | {"c": 1})
    else:
        with pytest.raises(CopyError, match="no argument 'c'"):
            made._check_call(input | {"c": 1})


KEYS = st.sampled_from(
    [
        "a",
        "properties",
        "required",
        "anyOf",
        "oneOf",
        "allOf",
        "items",
        "prefixItems",
        "$ref",
        "$defs",
        "type",
        "enum",
        "const",
        "then",
        "additionalProperties",
        "patternProperties",
        "dependencies",
    ]
)
JSON = st.recursive(
    st.sampled_from([None, True, False, 1, "a", "#", "#/$defs/a", "object"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=60)
@given(st.dictionaries(KEYS, JSON, max_size=5), st.dictionaries(KEYS, JSON, max_size=2))
def test_a_malformed_schema_breaks_nothing(schema, input):
    try:
        check_known(input, schema)
    except CopyError as error:
        assert "did not run" in str(error)
