"""The parts of a reader block that describe files, as `cntk.io`'s deserializers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cntk import io
from cntk.io import StreamDef, transforms
from cntk.script.building import precision_of
from cntk.script.config import Config
from cntk.script.source import native_path


def _sections(config: Config, *keys: str) -> dict[str, Config]:
    """The nested blocks that have one of `keys`. The older readers describe each stream in such a block."""
    blocks = {name: config.block(name) for name in config.names() if config.is_block(name)}
    return {name: block for name, block in blocks.items() if any(block.defines(key) for key in keys)}


def _inputs(config: Config) -> dict[str, Config]:
    streams = config.block("input")
    return {name: streams.block(name) for name in streams.names()}


def _optional_file(config: Config, name: str) -> Path | None:
    return config.file(name) if config.string(name, "") else None


def text(config: Config) -> list[Any]:
    streams = {
        name: StreamDef(
            field=stream.string("alias") if stream.defines("alias") else name,
            shape=stream.integer("dim", least=1),
            is_sparse=stream.choice("format", ("dense", "sparse")) == "sparse",
            defines_mb_size=stream.boolean("definesMBSize", False),
        )
        for name, stream in _inputs(config).items()
    }
    skip_ids = config.boolean("skipSequenceIds", False)
    return [io.CTFDeserializer(config.file("file"), streams, dtype=precision_of(config), skip_sequence_ids=skip_ids)]


def binary(config: Config) -> list[Any]:
    streams = {}
    for name, stream in _inputs(config).items() if config.defines("input") else ():
        stream.ignore("dim", "format")  # the file knows them
        counts = stream.boolean("definesMBSize", False)
        streams[name] = StreamDef(field=stream.string("alias", name), defines_mb_size=counts)
    return [io.CBFDeserializer(config.file("file"), streams)]


def uci(config: Config) -> list[Any]:
    tables: dict[Path, dict[str, io.UCIColumns]] = {}
    for name, section in _sections(config, "start", "dim", "labelDim").items():
        kind = "Category" if section.defines("labelDim") or section.defines("labelMappingFile") else "Regression"
        kind = section.choice("labelType", ("Category", "Regression", "None"), kind)
        columns = tables.setdefault(section.file("file"), {})
        start, dim = section.integer("start", 0, least=0), section.integer("dim", 1, least=1)
        if kind == "Category":
            mapping = _optional_file(section, "labelMappingFile")
            columns[name] = io.UCIColumns(start, dim, section.integer("labelDim", least=1), mapping)
        elif kind == "Regression":
            columns[name] = io.UCIColumns(start, dim)
    delimiter, point = config.string("customDelimiter", "") or None, config.string("customDecimalPoint", ".")
    return [
        io.UCIDeserializer(path, columns, delimiter, point, precision_of(config)) for path, columns in tables.items()
    ]


def _range(config: Config, name: str, default: float) -> tuple[float, float]:
    values = config.numbers(name, [default])
    return values[0], values[-1]


def _crop(config: Config) -> Any:
    sizes = config.integers("cropSize", [0])
    return transforms.crop(
        crop_type=config.choice("cropType", ("center", "randomside", "randomarea", "multiview10"), "center"),
        crop_size=(sizes[0], sizes[-1]),
        side_ratio=_range(config, "sideRatio", 0),
        area_ratio=_range(config, "areaRatio", 0),
        aspect_ratio=_range(config, "aspectRatio", 1),
        jitter_type=config.choice("jitterType", ("none", "uniratio"), "none"),
        hflip=config.boolean("hflip") if config.defines("hflip") else None,
    )


def _scale(config: Config) -> Any:
    width, height, channels = (config.integer(name, least=1) for name in ("width", "height", "channels"))
    interpolation = config.choice("interpolations", ("nearest", "linear", "cubic", "lanczos"), "linear")
    mode = config.choice("scaleMode", ("fill", "crop", "pad"), "fill")
    return transforms.scale(width, height, channels, interpolation, mode, config.integer("padValue", -1))


def _color(config: Config) -> Any:
    radii = [config.number(f"{quality}Radius", 0) for quality in ("brightness", "contrast", "saturation")]
    return transforms.color(*radii) if any(radii) else None


def _intensity(config: Config) -> Any:
    path, spread = _optional_file(config, "intensityFile"), config.number("intensityStdDev", 0)
    return transforms.intensity(spread, path) if path and spread else None


def _mean(config: Config) -> Any:
    path = _optional_file(config, "meanFile")
    return transforms.mean(path) if path else None


#: In the order in which ImageReader applies them. Each gives None where its settings ask for nothing.
_TRANSFORMS: dict[str, Callable[[Config], Any]] = {
    "Crop": _crop,
    "Scale": _scale,
    "Color": _color,
    "Intensity": _intensity,
    "Mean": _mean,
}


def _images(
    config: Config, steps: dict[str, list[Any]], labels: dict[str, Config], channels_last: bool, base64: bool = False
) -> list[Any]:
    streams = {name: StreamDef("image", transforms=[step for step in steps[name] if step]) for name in steps}
    streams |= {name: StreamDef("label", shape=block.integer("labelDim", least=1)) for name, block in labels.items()}
    grayscale = config.boolean("grayscale") if "grayscale" in config else None
    config.ignore("multiViewCrop")
    make = io.Base64ImageDeserializer if base64 else io.ImageDeserializer
    return [make(config.file("file"), streams, grayscale, channels_last)]


def image_reader(config: Config) -> list[Any]:
    images = _sections(config, "width")
    steps = {name: [make(image) for make in _TRANSFORMS.values()] for name, image in images.items()}
    layouts = [image.choice("mbFormat", ("nchw", "cudnn", "nhwc", "legacy"), "nchw") for image in images.values()]
    return _images(config, steps, _sections(config, "labelDim"), channels_last=bool({"nhwc", "legacy"} & {*layouts}))


def image_deserializer(config: Config, base64: bool = False) -> list[Any]:
    steps, kinds = {}, []
    for name, image in _sections(config.block("input"), "transforms").items():
        blocks = image.blocks("transforms")
        kinds = [block.choice("type", (*_TRANSFORMS, "Transpose", "Cast")) for block in blocks]
        steps[name] = [_TRANSFORMS[kind](block) for kind, block in zip(kinds, blocks) if kind in _TRANSFORMS]
    labels = _sections(config.block("input"), "labelDim")
    return _images(config, steps, labels, base64=base64, channels_last="Transpose" not in kinds)


def _htk_features(name: str, config: Config) -> Any:
    config.ignore("type")
    window = config.integers("contextWindow", [1])
    if len(window) > 2 or min(window) < 0 or (len(window) == 1 and window[0] % 2 == 0):
        raise config.error("contextWindow", "contextWindow must be an odd number of frames, or left:right")
    left, right = window if len(window) == 2 else (window[0] // 2, window[0] // 2)
    stream = StreamDef(
        shape=config.integer("dim", least=1),
        scp=config.file("scpFile"),
        context=(left, right),
        broadcast=config.boolean("expandToUtterance", False),
    )
    return io.HTKFeatureDeserializer({name: stream}, config.string("prefixPathInSCP", ""))


def _htk_labels(name: str, config: Config) -> Any:
    config.choice("labelType", ["Category"], "Category")
    if config.defines("mlfFileList"):
        paths = [native_path(x) for x in config.file("mlfFileList").read_text(encoding="utf-8-sig").split()]
    else:
        paths = [config.file("mlfFile")]
    stream = StreamDef(shape=config.integer("labelDim" if "labelDim" in config else "dim", least=1), mlf=paths)
    boundaries = config.boolean("phoneBoundaries", False)
    return io.HTKMLFDeserializer(_optional_file(config, "labelMappingFile"), {name: stream}, boundaries)


def htk(config: Config) -> list[Any]:
    """Features and labels, from the nested blocks of an HTKMLFReader or from a deserializer's `input`."""
    for name in _sections(config, "denlatTocFile", "phoneFile"):
        raise config.error(name, "lattice training is not supported")
    features = [_htk_features(name, block) for name, block in _sections(config, "scpFile").items()]
    return features + [_htk_labels(name, block) for name, block in _sections(config, "mlfFile", "mlfFileList").items()]


#: By `readerType`.
READERS: dict[str, Callable[[Config], list[Any]]] = {
    "CNTKTextFormatReader": text,
    "CNTKBinaryReader": binary,
    "ImageReader": image_reader,
    "HTKMLFReader": htk,
    "HTKDeserializers": htk,
    "UCIFastReader": uci,
}
#: By the `type` of an entry of `deserializers`.
DESERIALIZERS: dict[str, Callable[[Config], list[Any]]] = {
    "CNTKTextFormatDeserializer": text,
    "CNTKBinaryFormatDeserializer": binary,
    "ImageDeserializer": image_deserializer,
    "Base64ImageDeserializer": lambda config: image_deserializer(config, base64=True),
    "HTKFeatureDeserializer": lambda config: htk(config.block("input")),
    "HTKMLFDeserializer": lambda config: htk(config.block("input")),
}


def from_reader(config: Config) -> list[Any]:
    """The deserializers of a reader block, in either of its forms."""
    if "deserializers" not in config:
        return _chosen(config, "readerType", READERS)
    config.ignore("readerType")
    return [made for block in config.blocks("deserializers") for made in _chosen(block, "type", DESERIALIZERS)]


def _chosen(config: Config, setting: str, table: dict[str, Callable[[Config], list[Any]]]) -> list[Any]:
    config.ignore("module")
    return table[config.choice(setting, table)](config)
