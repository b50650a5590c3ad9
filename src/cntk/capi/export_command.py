"""`cntk export-c`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cntk.capi.exporting import INSTRUCTIONS, export
from cntk.capi.recipes import Recipe
from cntk.script.config import Config

_CONFIG_SUFFIXES = (".cntk", ".config", ".cfg")


def run(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("cntk export-c", description="Write a model as a C library that needs no Python.")
    add = parser.add_argument
    add(
        "model",
        help=f"a model file; or a config, if it ends in {', '.join(_CONFIG_SUFFIXES)} or starts with configFile=",
    )
    add("settings", nargs="*", metavar="name=value", help="settings that override those of a config")
    add("-o", "--output", dest="folder", required=True, metavar="DIR")
    add("--outputs", nargs="+", default=(), metavar="NODE", help="by default, the model's own")
    add("--loss", help="a node, or a loss such as cross_entropy_with_softmax, which gets a new input named labels")
    add("--learner", help="such as 'adam(lr=0.001, momentum=0.9)'; by default, that of a config's SGD block")
    add("--inference-only", action="store_true", help="leave out all that learns")
    add("--prefix", default="cntk", help="of the symbols and files, so that several models link into one program")
    add("--target", choices=[*INSTRUCTIONS, "native"], help="the instruction set; by default avx512 and avx2, or neon")
    add("--cc", dest="compiler", help="GCC or Clang for the target; by default $CC, or cc")
    options = vars(parser.parse_intermixed_args(arguments))
    model, settings = options.pop("model"), options.pop("settings")
    if model.lower().startswith("configfile="):
        model = Recipe.of_config(Config.from_arguments([model, *settings]))
    elif Path(model).suffix.lower() in _CONFIG_SUFFIXES:
        model = Recipe.of_config(Config.from_arguments([f"configFile={model}", *settings]))
    elif settings:
        parser.error(f"'{settings[0]}' is a setting, but '{model}' is not a config file")
    for path in export(model, **options):
        print(path)
