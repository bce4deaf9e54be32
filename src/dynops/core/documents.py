"""Reading our JSON files. A fault is reported with its line, its column and its path of keys."""

import difflib
import json
import re
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import pydantic

from dynops.core.errors import FileError, InvalidValueError
from dynops.core.files import file_errors

MAX_BYTES = 2 << 20  # hostile contents can take five hundred times as much to parse
VERSION_KEY = "format_version"
PUNCTUATION = re.compile(r"[\s,:]*")

Keys = tuple[str | int, ...]
M = TypeVar("M", bound="Model")


class Model(pydantic.BaseModel):
    """The base of a JSON file's schemas. It converts no type, and refuses an unknown key."""

    model_config = pydantic.ConfigDict(strict=True, extra="forbid", frozen=True)


class _Object(dict[str, object]):
    """A JSON object that remembers a repeated key, where `json` would silently keep the last."""

    def __init__(self, pairs: list[tuple[str, object]]) -> None:
        super().__init__()
        self.repeated = None
        for key, value in pairs:
            self.repeated = key if key in self else self.repeated
            self[key] = value


class Document:
    """A parsed JSON text that can point to any of its values in an error."""

    def __init__(self, title: str, text: str) -> None:
        self.title, self._text = title, text.replace("\r\n", "\n").replace("\r", "\n")
        try:
            self.content = json.loads(self._text, object_pairs_hook=_Object)
            self._refuse_repeats(self.content, ())
        except json.JSONDecodeError as error:
            raise InvalidValueError(
                f"{title}:{error.lineno}:{error.colno}: this is not JSON: {error.msg.lower()}."
            ) from None
        except InvalidValueError:
            raise
        except (ValueError, RecursionError):
            raise InvalidValueError(f"{title}: a number or a nesting in it is too long.") from None

    @classmethod
    def read(cls, path: Path) -> "Document":
        with file_errors("read", path), open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise FileError(f"{path} is too large to be one of our JSON files.")
        try:
            return cls(str(path), data.decode(json.detect_encoding(data)))
        except UnicodeError:
            raise FileError(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None

    def _refuse_repeats(self, item: Any, keys: Keys) -> None:
        if getattr(item, "repeated", None) is not None:
            self.fail((*keys, item.repeated), "it is given twice")
        if isinstance(item, dict | list):
            for key, part in item.items() if isinstance(item, dict) else enumerate(item):
                self._refuse_repeats(part, (*keys, key))

    def parse(self, model: type[M], version: int, keys: Keys = ()) -> M:
        """Validate the object at a path of keys. `version` is the newest format that is known.

        An object that states no version has the first.
        """
        item = self.content
        for key in keys:
            item = item[key]
        if not isinstance(item, dict):
            self.fail(keys, "this must be an object, in braces")
        found = item.get(VERSION_KEY, 1)
        if type(found) is not int or found < 1:
            self.fail((*keys, VERSION_KEY), "it must be a whole number, from 1")
        if found > version:
            message = f"this dynops reads versions up to {version}. Upgrade it"
            self.fail((*keys, VERSION_KEY), message)
        try:
            return model.model_validate({k: v for k, v in item.items() if k != VERSION_KEY})
        except pydantic.ValidationError as error:
            self._explain(keys, error.errors())

    def _explain(self, keys: Keys, faults: list[Any]) -> NoReturn:
        """Raise the most telling of pydantic's errors, in our own words."""
        # A misspelt key is both unknown and missing; the first has the better place.
        fault = next((f for f in faults if f["type"] == "extra_forbidden"), faults[0])
        message = fault["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        if fault["type"] == "extra_forbidden":
            near = difflib.get_close_matches(str(fault["loc"][-1]), _known_keys(), n=1)
            message = "there is no such key" + "".join(f" here. The nearest is {k!r}" for k in near)
        elif fault["type"] == "missing":
            message = "it is required, but missing"
        elif fault["type"] == "model_type":
            message = "it must be an object, in braces"
        self.fail((*keys, *fault["loc"]), message)

    def fail(self, keys: Keys, message: str) -> NoReturn:
        """Raise an error about the value at a path of keys, with its line and column."""
        before = self._text[: self._offset(keys)]
        line, column = before.count("\n") + 1, len(before.rpartition("\n")[2]) + 1
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
        where = f"{self.title}:{line}:{column}: {path.removeprefix('.') + ': ' if path else ''}"
        raise InvalidValueError(f"{where}{message.rstrip('.')}.")

    def _offset(self, keys: Keys) -> int:
        """Where in the text the value at a path of keys starts, or else its innermost parent."""
        text, read = self._text, json.JSONDecoder().raw_decode

        def skip(position: int) -> int:
            return PUNCTUATION.match(text, position).end()  # type: ignore[union-attr]

        found = skip(0)
        for wanted in keys:
            position, index = skip(found + 1), 0
            while text[found] in "[{" and text[position] not in "]}":
                key, position = read(text, position) if text[found] == "{" else (index, position)
                if key == wanted:
                    break
                position, index = skip(read(text, skip(position))[1]), index + 1
            else:
                return found
            found = skip(position)
        return found


def _known_keys(model: type[Model] = Model) -> list[str]:
    """The keys of every schema, as suggestions for a misspelt one."""
    others = (key for subclass in model.__subclasses__() for key in _known_keys(subclass))
    return [*model.model_fields, *others]
