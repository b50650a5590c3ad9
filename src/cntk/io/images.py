"""Images with class labels, listed in a map file. Only the list stays in memory; minibatches decode what they need."""

from __future__ import annotations

import base64
import codecs
import functools
import io
import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cntk.graph.types import FREE
from cntk.io.reader import (
    Chunk,
    DataError,
    Deserializer,
    Options,
    Path,
    Reader,
    class_number,
    listed_path,
    natural,
    open_data,
    read_range,
    text_lines,
)
from cntk.io.sequences import Sequences, one_hot
from cntk.io.streams import StreamConfiguration, StreamDefinitions, StreamInformation, check_settings
from cntk.io.transforms import Transform
from reknit.extras import needing
from reknit.ir import Array

if TYPE_CHECKING:
    from zipfile import ZipFile

#: Pillow knows more, but hands some of them to other programs.
FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "JPEG2000")


def ImageDeserializer(
    filename: Path, streams: StreamDefinitions, grayscale: bool | None = None, channels_last: bool = False
) -> Deserializer:
    """Reads the images of a map file, whose lines are `[id TAB] path TAB label`.

    The streams are `StreamDef('image', transforms=[...])` and, if wanted, `StreamDef('label', shape=classes)`. A sample
    is (channels, height, width), in blue, green, red order. In a path, `...` is the map file's folder, and
    `archive.zip@/member` is a file in a zip archive.
    """
    return Deserializer(functools.partial(FileImageReader, filename, _wanted(streams, grayscale, channels_last)))


def Base64ImageDeserializer(
    filename: Path, streams: StreamDefinitions, grayscale: bool | None = None, channels_last: bool = False
) -> Deserializer:
    """Like `ImageDeserializer`, for a file whose lines are `[id TAB] label TAB image in base64`."""
    return Deserializer(functools.partial(Base64ImageReader, filename, _wanted(streams, grayscale, channels_last)))


class _Wanted(NamedTuple):
    image: StreamInformation
    label: StreamConfiguration | None
    transforms: Sequence[Transform]
    channels: int
    channels_last: bool


def _wanted(streams: StreamDefinitions, grayscale: bool | None, channels_last: bool) -> _Wanted:
    names = {stream["stream_alias"]: name for name, stream in streams.items()}
    if len(names) < len(streams) or names.keys() - {"label"} != {"image"}:
        raise ValueError("an image deserializer needs one stream with field='image', and may have one with 'label'")
    image, label = streams[names["image"]], None
    check_settings(names["image"], image, "an image deserializer", "field", "transforms shape")
    if (name := names.get("label")) is not None:
        check_settings(name, streams[name], "an image deserializer", "field shape")
        label = StreamConfiguration(name, streams[name]["dim"], True, "label", streams[name]["defines_mb_size"])

    transforms = list(image.get("transforms", ()))
    if not all(isinstance(transform, Transform) for transform in transforms):
        raise TypeError("transforms must come from cntk.io.transforms")
    counts = {t.channels for t in transforms if t.channels} | (set() if grayscale is None else {1 if grayscale else 3})
    if len(counts) > 1:
        raise ValueError("grayscale and the channels of the scale transforms disagree")
    channels = min(counts, default=3)
    size = next((t.size for t in reversed(transforms) if t.size is not None), None) or (FREE, FREE)
    shape = (*size, channels) if channels_last else (channels, *size)
    if "dim" in image and FREE not in size and np.prod(image["dim"]) != np.prod(shape):
        raise ValueError(f"the stream {names['image']!r} has the shape {image['dim']}, but its transforms give {shape}")
    info = StreamInformation(names["image"], 0, "dense", np.float32, shape, image["defines_mb_size"])
    return _Wanted(info, label, transforms, channels, channels_last)


class _Entry(NamedTuple):
    line: int
    id: str | None
    label: str
    where: str | tuple[int, int]


class ImageReader(Reader):
    """In a chunk, an image is the row (its entry, its view). There is one chunk, so a shuffle covers every image."""

    chunks = 1

    def __init__(self, path: Path, wanted: _Wanted, options: Options) -> None:
        with needing("image", "reading images"):
            from PIL import Image, ImageOps
        self._open_image, self._turn_upright = Image.open, ImageOps.exif_transpose
        self.name, self._path, self._wanted = os.fspath(path), os.path.abspath(path), wanted
        self.streams = [wanted.image, *([wanted.label.information()] if wanted.label else [])]
        self.decoders = {wanted.image.name: self._decode}
        self._entries = list(self._list())
        if not self._entries:
            raise DataError(f"{self.name} lists no images")
        labels = np.array([self._label(entry, options) for entry in self._entries])
        views = max((transform.views for transform in wanted.transforms), default=1)
        entries, view = np.divmod(np.arange(len(labels) * views), views)
        starts, lengths = np.arange(len(entries)), (labels[entries] >= 0).astype(np.int64)
        rows = (np.stack([entries, view], axis=1), one_hot(labels[entries]))[: len(self.streams)]
        self._chunk = Chunk([Sequences(part, starts, lengths) for part in rows], self._list_ids()[entries])

    @abstractmethod
    def _list(self) -> Iterator[_Entry]: ...

    @abstractmethod
    def _open(self, where: Any) -> IO[bytes]: ...

    def _check_columns(self, line: int, count: int) -> None:
        if count not in (2, 3):
            raise DataError(f"{self.name}, line {line}: expected 2 or 3 columns separated by tabs, but found {count}")

    def _label(self, entry: _Entry, options: Options) -> int:
        """-1 for an image to be skipped."""
        if not self._wanted.label:
            return 0
        classes = self._wanted.label.dim
        if (label := class_number(entry.label, classes)) is not None:
            return label
        options.tolerate(f"{self.name}, line {entry.line}: the label {entry.label[:40]!r} is not in 0..{classes - 1}")
        return -1

    def _list_ids(self) -> Array:
        words = [entry.id or str(number) for number, entry in enumerate(self._entries)]
        numbers = [natural(word) for word in words]
        return np.array(words) if None in numbers else np.array(numbers, np.uint64)

    def load(self, chunk: int) -> Chunk:
        return self._chunk

    def _decode(self, row: tuple[int, ...], rng: np.random.Generator) -> Array:
        entry, view = self._entries[row[0]], row[1]
        try:
            with self._open(entry.where) as data, self._open_image(data, formats=FORMATS) as file:
                self._turn_upright(file, in_place=True)
                # Pillow would clip 16-bit values to 255.
                picture = file.point(lambda value: value / 256) if file.mode == "I;16" else file
                pixels = np.asarray(picture.convert("L" if self._wanted.channels == 1 else "RGB"))
        except Exception as error:  # the decoders and archives raise a great many types
            name = entry.where if isinstance(entry.where, str) else "the image"
            raise DataError(f"{self.name}, line {entry.line}: cannot read {name}: {error}") from None
        image: Array = np.atleast_3d(pixels)[..., ::-1]
        for transform in self._wanted.transforms:
            image = transform.apply(image, rng, view)
        return image if self._wanted.channels_last else image.transpose(2, 0, 1)


class FileImageReader(ImageReader):
    def _list(self) -> Iterator[_Entry]:
        self._archives: dict[tuple[str, int], ZipFile] = {}
        for number, line in text_lines(self.name):
            columns = [column.strip() for column in line.split("\t")]
            self._check_columns(number, len(columns))
            id = columns[0] if len(columns) == 3 else None
            yield _Entry(number, id, columns[-1], listed_path(columns[-2], self._path))

    def _open(self, where: str) -> IO[bytes]:
        archive, at, member = where.replace(os.sep, "/").partition("@/")
        if not at:
            return open(where, "rb")
        key = (archive, os.getpid())  # forked processes must not share an offset
        if key not in self._archives:
            from zipfile import ZipFile  # slow to import

            self._archives[key] = ZipFile(archive)
        return self._archives[key].open(member)


class Base64ImageReader(ImageReader):
    def _list(self) -> Iterator[_Entry]:
        with open_data(self.name) as file:
            for number, whole in enumerate(file, 1):
                if line := whole.removeprefix(codecs.BOM_UTF8).strip():
                    *words, data = line.split(b"\t")
                    self._check_columns(number, len(words) + 1)
                    *id, label = (word.strip().decode(errors="replace") for word in words)
                    end = file.tell() - len(whole) + len(whole.rstrip())
                    yield _Entry(number, id[0] if id else None, label, (end - len(data), end))

    def _open(self, where: tuple[int, int]) -> IO[bytes]:
        return io.BytesIO(base64.b64decode(read_range(self._path, *where)))
