"""Config files: nested blocks of settings that inherit from the blocks around them."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import config_syntax as syntax
from .source import Position, ScriptError, Text, native_path, nearest, warn

MAX_GROWTH = 1_000_000  # characters that variables may add to one value
COMMAND_LINE = "<command line>"
_NESTED = "Train=[SGD=[name=value]]"
_VARIABLE = re.compile(r"\$([^\W\d][\w.-]*)\$")
_BOOLEANS = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False, "": False}


def to_number(text: Text) -> float:
    try:
        value = float(re.sub("1[.]?#inf", "inf", text.string.lower()))
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise ScriptError(f"expected a number, not '{text.string[:40]}'", text.position())
    return value


def to_integer(text: Text) -> int:
    value = to_number(text)
    if not value.is_integer():
        raise ScriptError(f"expected a whole number, not '{text.string[:40]}'", text.position())
    return int(value)


def to_boolean(text: Text) -> bool:
    if text.string.lower() not in _BOOLEANS:
        raise ScriptError(f"expected true or false, not '{text.string[:40]}'", text.position())
    return _BOOLEANS[text.string.lower()]


def to_pattern(text: Text) -> re.Pattern[str]:
    try:
        return re.compile(text.string)
    except re.error as error:
        raise ScriptError(f"this is not a regular expression: {error.msg}", text.position(error.pos or 0)) from None


@dataclass
class _Entry:
    name: Text
    parts: list[Text]  # more than one if a block was given again
    used: bool = False  # something has asked for this name
    applied: bool = False  # and has got this value
    hidden_by: Position | None = None  # a nearer setting whose value it got instead

    @property
    def is_typed(self) -> bool:
        return self.name.position().source.name == COMMAND_LINE

    def slip(self) -> str | None:
        """Why this entry does not do what its writer meant, where that is certain."""
        name = self.name.string
        if self.is_typed and self.hidden_by and not self.applied:
            return f"'{name}' is hidden by the setting at {self.hidden_by}; set it in that block, as in {_NESTED}"
        if not self.used and re.match(r"[-+.]?\d", name) and self.parts[0].string == "true":
            return f"'{name}' has no effect, as a comma ends a value; write numbers as 1500.5, and arrays as 1:2"
        if not self.used and re.fullmatch(r"\w+(\.\w+)+", name) and self.is_typed:
            return f"'{name}' has no effect; a nested setting is written as {_NESTED}"
        return None


class Config:
    """One block of settings. Names ignore case, and a value is parsed only when it is asked for.

    A getter looks in this block and then in those around it. Without a default, the setting is required.
    """

    def __init__(self, text: Text, name: str = "", parent: Config | None = None) -> None:
        self.name = name
        self.parent = parent
        self.folders: list[Path] = parent.folders if parent else []  # of the config files
        self.position = text.position() if parent else None
        self._entries: dict[str, _Entry] = {}
        self._blocks: dict[str, list[Config]] = {}
        self._expanded: dict[tuple[str, bool], Text] = {}
        self._asked: set[str] = set()
        for key, value in syntax.entries(text):
            earlier = self._entries.get(key.string.lower())
            # Only square brackets add to an earlier block. Braces replace it, like any other value.
            if earlier and value.string.startswith("[") and earlier.parts[0].string.startswith(("[", "{")):
                earlier.parts.append(value)
            else:
                self._entries[key.string.lower()] = _Entry(key, [value])

    @classmethod
    def parse(cls, text: str, name: str = "<config>") -> Config:
        return cls(syntax.with_includes(Text.of(text, name), set()))

    @classmethod
    def from_arguments(cls, arguments: Iterable[str]) -> Config:
        """Read a command line: `configFile=a+b` and `name=value`, where later settings override earlier ones."""
        parts: list[Text] = []
        folders: list[Path] = []
        seen: set[Path] = set()
        for argument in arguments:
            text = Text.of(argument, COMMAND_LINE)
            key, _, value = argument.partition("=")
            if argument.startswith(("-", "=")):
                raise ScriptError("expected name=value, without a dash and without spaces", text.position())
            if key.lower() != "configfile":
                parts.append(syntax.with_includes(text, seen))
                continue
            for name in [value] if native_path(value).is_file() else value.split("+"):
                path = native_path(name)
                if folders and not path.exists():
                    path = folders[-1] / path
                content = Text.read(path, text.position(len(key) + 1))
                seen.add(path.resolve())
                parts.append(syntax.with_includes(content, seen, (path.resolve(),)))
                folders.append(path.absolute().parent)
        config = cls(Text.join(parts, "\n"))
        config.folders += folders
        return config

    def __contains__(self, name: str) -> bool:
        return self._owner(name) is not None

    def defines(self, name: str) -> bool:
        """Whether this very block has the setting."""
        return self._owner(name) is self

    def names(self) -> list[str]:
        """This block's own settings, in order and as they are spelled."""
        return [entry.name.string for entry in self._entries.values()]

    def is_block(self, name: str) -> bool:
        owner = self._owner(name)
        return owner is not None and owner._value(name, strict=False).string.startswith(("[", "{"))

    def text(self, name: str) -> Text:
        """A setting with its variables replaced. It keeps its brackets, but not its quotes."""
        return self._required(name)._value(name)

    def string(self, name: str, default: str | None = None) -> str:
        return self._get(name, default, lambda text: text.string)

    def path(self, name: str) -> Path:
        return native_path(self.string(name))

    def new_file(self, name: str) -> Path:
        """The path of a file to write, or the start of such paths."""
        if not self.path(name).name:
            raise self.error(name, f"{name} must end in the name of a file")
        return self.path(name)

    def file(self, name: str, part: str = "") -> Path:
        """The path of a file to read: in the working folder if it is there, or else beside the config file.

        `part` is one of the paths of a setting that lists several.
        """
        text = self.text(name)
        path = syntax.find_file(part or text.string, self._place(name) or text.position())
        if not path.exists():
            raise self.error(name, f"there is no file '{path}'")
        return path

    def integer(self, name: str, default: int | None = None, least: float = -math.inf) -> int:
        return self._at_least(name, self._get(name, default, to_integer), least)

    def number(self, name: str, default: float | None = None, least: float = -math.inf) -> float:
        return self._at_least(name, self._get(name, default, to_number), least)

    def boolean(self, name: str, default: bool | None = None) -> bool:
        return self._get(name, default, to_boolean)

    def choice(self, name: str, choices: Iterable[str], default: str | None = None) -> str:
        """One of `choices`, spelled as it is there."""
        spellings = {choice.lower(): choice for choice in choices}
        value = self.string(name, default)
        if value.lower() not in spellings:
            message = f"{name} cannot be '{value}': the choices are {', '.join(spellings.values())}"
            raise ScriptError(message, self.text(name).position(), value, spellings.values())
        return spellings[value.lower()]

    def strings(self, name: str, default: Sequence[str] | None = None) -> list[str]:
        return self._array(name, default, lambda text: text.string)

    def integers(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        return self._array(name, default, to_integer)

    def numbers(self, name: str, default: Sequence[float] | None = None) -> list[float]:
        return self._array(name, default, to_number)

    def block(self, name: str, optional: bool = False) -> Config:
        """A nested block. It inherits from this one, even if it was itself inherited."""
        if optional and name not in self:
            return Config(Text.of(""), name, self)
        return self.blocks(name)[0]

    def blocks(self, name: str) -> list[Config]:
        """The blocks of an array such as `([...]:[...])`, or else the one block."""
        if name.lower() not in self._blocks:
            text = self._required(name)._value(name, strict=False)
            parts = syntax.items(text) if text.string.startswith("(") else [text]
            if not parts or not all(part.string.startswith(("[", "{")) for part in parts):
                raise ScriptError(f"{name} must be a block, such as {name} = [ ... ]", text.position())
            self._blocks[name.lower()] = [Config(part, name, self) for part in parts]
        return self._blocks[name.lower()]

    def read(self, path: Path) -> Text:
        """An NDL or MEL file without its comments, and with this block's settings for its variables."""
        return self._expand(syntax.without_comments(Text.read(path)), True, ())

    def error(self, name: str, message: str, slip: str = "", known: Iterable[str] = ()) -> ScriptError:
        """An error that points at a setting, or else at this block. It suggests what of `known` `slip` meant."""
        return ScriptError(message, self._place(name), slip, known)

    def warn(self, name: str, message: str, slip: str = "", known: Iterable[str] = ()) -> None:
        """A warning that reads like `error`."""
        warn(message, self._place(name), slip, known)

    def refuse(self, *names: str) -> None:
        """Raise if one of these switches is on."""
        for name in names:
            if self.boolean(name, False):
                raise self.error(name, f"{name} is not supported")

    def ignore(self, *names: str) -> None:
        """Accept settings that are only hints, so that they cause no warning."""
        for name in names:
            self._owner(name)

    def ignore_all(self) -> None:
        """Accept every setting here and in the nested blocks."""
        for entry in self._entries.values():
            entry.used = entry.applied = True
        self._blocks.clear()

    def warn_unused(self) -> None:
        """Warn of settings that have had no effect, here and in the nested blocks that were opened.

        A later command may still ask for those of the blocks around this one, so there only certain slips count.
        """
        for scope in self._scopes():
            for entry in scope._entries.values():
                name, at = entry.name.string, entry.name.position()
                if slip := entry.slip():
                    warn(slip, at)
                elif scope is self and not entry.used and self._expects_use(entry):
                    warn(f"the option '{name}' is unknown here and has no effect", at, name, self._asked)
                else:
                    continue
                entry.used = entry.applied = True
        for blocks in self._blocks.values():
            for block in blocks:
                block.warn_unused()

    def _expects_use(self, entry: _Entry) -> bool:
        """The top level of a file often has spare blocks and variables, so there only likely misspellings count."""
        name, missing = entry.name.string, [x for x in self._asked if x.lower() not in self._entries]
        return bool(self.parent or entry.is_typed or not name.isidentifier() or nearest(name, missing, cutoff=0.9))

    def _scopes(self) -> list[Config]:
        return [self, *self.parent._scopes()] if self.parent else [self]

    def _owner(self, name: str) -> Config | None:
        """The nearest block with this setting. The value `default` hides any inherited one."""
        found: list[tuple[Config, _Entry]] = []
        for scope in self._scopes():
            scope._asked.add(name)
            if entry := scope._entries.get(name.lower()):
                entry.used = True
                if found:
                    entry.hidden_by = found[0][1].name.position()
                else:
                    entry.applied = True
                found.append((scope, entry))
        return found[0][0] if found and found[0][1].parts[0].string != "default" else None

    def _place(self, name: str) -> Position | None:
        owner = self._owner(name)
        return owner._entries[name.lower()].name.position() if owner else self.position

    def _visible_names(self) -> list[str]:
        return [name for scope in self._scopes() for name in scope.names()]

    def _required(self, name: str) -> Config:
        if owner := self._owner(name):
            return owner
        entries = [entry for scope in self._scopes() for entry in scope._entries.values()]
        unused = {entry.name.string: entry.name for entry in entries if not entry.used}
        if slip := nearest(name, unused, cutoff=0.8):
            raise ScriptError(f"'{name}' is missing, and '{slip}' is unknown", unused[slip].position(), slip, [name])
        raise ScriptError(f"{self.name or 'the configuration'} needs a value for '{name}'", self.position)

    def _get[T](self, name: str, default: T | None, convert: Callable[[Text], T]) -> T:
        return convert(self.text(name)) if default is None or name in self else default

    def _at_least[Number: (int, float)](self, name: str, value: Number, least: float) -> Number:
        if value < least:
            raise self.error(name, f"{name} must be at least {least}")
        return value

    def _array[T](self, name: str, default: Sequence[T] | None, convert: Callable[[Text], T]) -> list[T]:
        if default is not None and name not in self:
            return list(default)
        values = [convert(item) for item in syntax.items(self.text(name))]
        if not values and default:
            raise self.error(name, f"{name} has no value")
        return values

    def _value(self, name: str, strict: bool = True, trail: tuple[_Entry, ...] = ()) -> Text:
        key, entry = (name.lower(), strict), self._entries[name.lower()]
        if key not in self._expanded:
            if any(entry is other for other in trail):
                message = f"'{name}' is defined by itself; give it a value, as in {name}=... on the command line"
                raise ScriptError(message, entry.name.position())
            if len(trail) >= syntax.MAX_DEPTH:
                raise ScriptError(f"variables are nested more than {syntax.MAX_DEPTH} deep", entry.name.position())
            self._expanded[key] = self._expand(Text.join(entry.parts, " "), strict, (*trail, entry))
        return self._expanded[key]

    def _expand(self, text: Text, strict: bool, trail: tuple[_Entry, ...]) -> Text:
        """Replace `$variables$`.

        A block is expanded before it is parsed, so `x = $x$` inside it means the outer `x`. That pass is not
        `strict`: it leaves unknown names for the block's own settings to supply.
        """
        parts, done, growth = [], 0, 0
        for variable in _VARIABLE.finditer(text.string):
            name, at = variable[1], text.position(variable.start())
            if owner := self._owner(name):
                value = owner._value(name, strict, trail)
                growth += len(value.string) + 4 * len(value.pieces)  # pieces cost more, and even empty ones add up
                if growth > MAX_GROWTH:
                    raise ScriptError(f"variables expand to more than {MAX_GROWTH:,} characters", at)
                parts += [text[done : variable.start()], value]
                done = variable.end()
            elif strict:
                raise ScriptError(f"the variable ${name}$ is not defined", at, name, self._visible_names())
        return Text.join([*parts, text[done:]]).strip()
