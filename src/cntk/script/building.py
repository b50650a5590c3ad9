"""From a block of a config file to a network, in whichever language the block uses."""

import numpy as np

from cntk.graph import DType
from cntk.script import simple
from cntk.script.brainscript import evaluator
from cntk.script.config import Config
from cntk.script.drafts.draft import Draft
from cntk.script.ndl import syntax
from cntk.script.ndl.editing import Dump, Editor
from cntk.script.ndl.interpreter import Interpreter
from cntk.script.ndl.syntax import Term
from cntk.script.network import Network
from cntk.script.source import native_path
from cntk.script.values import deep_recursion

_SIMPLE, _NDL, _BRAINSCRIPT = "SimpleNetworkBuilder", "NDLNetworkBuilder", "BrainScriptNetworkBuilder"
_BUILDERS = (_SIMPLE, _NDL, _BRAINSCRIPT, "ExperimentalNetworkBuilder")


def _builder(config: Config) -> str | None:
    """A block's own builder comes before any that it inherits."""
    return min((name for name in _BUILDERS if name in config), key=lambda name: not config.defines(name), default=None)


def has_builder(config: Config) -> bool:
    return _builder(config) is not None


def build_network(config: Config) -> Network:
    """The network of the block's builder, or else the one at `modelPath`."""
    builder = _builder(config)
    if builder is None:
        if not config.path("modelPath").exists():
            raise config.error("modelPath", f"there is no model at '{config.path('modelPath')}'")
        return Network.load(config.path("modelPath"))
    dtype = precision_of(config)
    with deep_recursion():
        if builder == _SIMPLE:
            draft = simple.build(config.block(builder))
        elif builder == _NDL:
            draft = _ndl(config.block(builder))
        else:
            precision = "double" if dtype is np.float64 else "float"
            draft = evaluator.build(
                config.text(builder), config.folders, precision=precision, deviceId=-1, traceLevel=0
            )
    draft.dtype = dtype
    return Network.of_draft(draft)


def edit_models(config: Config, dump: Dump) -> None:
    """The `edit` action: runs the MEL script at `editPath`, or saves the block's network as `outputModelPath`."""
    if "editPath" in config or not has_builder(config):
        statements = _statements(config, "editPath")
        with deep_recursion():
            Editor(config, _macros(config), precision_of(config), dump).run(statements)
    elif not (config.boolean("makeMode", True) and config.path("outputModelPath").exists()):
        build_network(config).save(config.path("outputModelPath"))


def precision_of(config: Config) -> DType:
    return np.float64 if config.choice("precision", ("float", "double"), "float") == "double" else np.float32


def _statements(config: Config, setting: str, written: str = "") -> list[Term]:
    return syntax.parse(config.read(config.file(setting, written)))


def _macros(config: Config) -> list[Term]:
    written = config.string("ndlMacros", "")
    paths = [written] if native_path(written).is_file() else written.split("+")
    return [x for path in paths if path for x in syntax.selected(_statements(config, "ndlMacros", path), {})]


def _ndl(config: Config) -> Draft:
    """The script is a file, or the blocks that `load` and `run` name, or else the builder's own block."""
    chosen = {key: config.strings(key, []) for key in ("load", "run")}
    if "networkDescription" in config:
        statements = list(syntax.selected(_statements(config, "networkDescription"), chosen))
    else:
        blocks = [*chosen["load"], *(chosen["run"] or [_NDL])]
        statements = [x for name in blocks for x in syntax.parse(config.text(name))]
        config.ignore(*config.names())
    config.ignore("initOnCPUOnly")
    draft = Draft(next_seed=1 + config.integer("randomSeedOffset", 0))
    Interpreter().run([*_macros(config), *statements], draft)
    return draft
