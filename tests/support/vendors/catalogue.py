"""The models that each vendor's SDK lists and does not mark as deprecated."""

import inspect
import re
from typing import Literal, get_args, get_origin

from anthropic._data.deprecated_models import DEPRECATED_MODELS
from anthropic.types import Model
from openai.types.shared import ResponsesModel, chat_model


def _names_in(annotation):
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {name for member in get_args(annotation) for name in _names_in(member)}


def _deprecated_by_openai():
    """The SDK says so only in the text beneath its list."""
    _, notes = inspect.getsource(chat_model).split("Deprecated values:")
    return set(re.findall(r'"([\w.-]+)"', notes))


ANTHROPIC_MODELS = _names_in(Model) - set(DEPRECATED_MODELS)
OPENAI_MODELS = _names_in(ResponsesModel) - _deprecated_by_openai()
