"""CNTK's examples import a few settings straight from its extension module, which had this name."""

from cntk.cntk_py import *  # noqa: F403
