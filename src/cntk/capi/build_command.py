"""`cntk build-c`."""

import argparse
from collections.abc import Sequence

from cntk.capi.libcntk import build


def run(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("cntk build-c", description="Build libcntk, which embeds this Python.")
    parser.add_argument("-o", "--output", dest="folder", required=True, metavar="DIR")
    parser.add_argument("--cc", dest="compiler", help="GCC or Clang; by default $CC, or cc")
    for path in build(**vars(parser.parse_args(arguments))):
        print(path)
