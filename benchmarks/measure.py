"""Measures one library for run.py: reads a request from each line of its input, and answers in a line of JSON.

The library is imported once, and each trial runs in a fork. It runs on Python 3.6 too, for the real CNTK.
"""

import importlib
import json
import os
import resource
import sys

import numpy as np
import workloads

#: Beyond this many seconds a step, one thread is not worth trying. A session is many short steps.
LONG_STEP = 0.05


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def in_fork(function, *arguments):
    """The dictionary that `function` returns, or one with the `error` that stopped it."""
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        try:
            result = function(*arguments)
        except Exception as error:
            result = {"error": f"{type(error).__name__}: {error}".splitlines()[0]}
        os.write(writer, json.dumps(result).encode())
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return json.loads(answer) if answer else {"error": "crashed"}


def trial(library, kind, sizes, variant, threads, budget):
    batches = workloads.minibatches(kind, sizes)
    if threads:
        library.use_threads(threads)
    if hasattr(library, "convert") and kind != "session":
        batches = [library.convert(kind, batch) for batch in batches]
    step = getattr(library, kind)(**sizes, **variant)
    seconds = workloads.seconds_per_step(step, batches, budget, getattr(library, "finish", None))
    return {"seconds": seconds, "bytes": peak_bytes(), "threads": threads, "variant": sorted(variant)}


def timings(library, kind, sizes, threads, budget):
    """A trial of each variant with each of `threads`, where None leaves the library's default."""
    results = []
    for variant in library.variants(kind, sizes) if hasattr(library, "variants") else [{}]:
        for count in threads:
            results.append(in_fork(trial, library, kind, sizes, variant, count, budget))
            if results[-1].get("seconds", np.inf) > LONG_STEP and kind != "session":
                break
    return results


def difference(library, kind, sizes):
    """How far Reknit's native code is from its reference, relative to the outputs or to each parameter's change."""
    batches, outcomes = workloads.minibatches(kind, sizes)[:2], []
    if kind in ("tagger", "seq2seq"):
        library.RATE = 1.0  # at the usual rate, these changes are as small as the parameters' own rounding
    for backend in ("numpy", "native"):
        os.environ["REKNIT_BACKEND"] = backend
        library.C.cntk_py.reset_random_seed(1)
        step = getattr(library, kind)(**sizes)
        start = [parameter.value for parameter in step.model.parameters]
        outputs = [np.array(step(*batch)) for batch in batches]
        changes = [parameter.value - value for parameter, value in zip(step.model.parameters, start)]
        outcomes.append(outputs if sizes.get("inference") else changes)
    # A gradient that is zero but for rounding, such as that of a bias under softmax, has no scale of its own.
    floor = 1e-3 * max(np.linalg.norm(expected) for expected in outcomes[0])
    errors = [np.linalg.norm(got - expected) / max(np.linalg.norm(expected), floor) for expected, got in zip(*outcomes)]
    return {"difference": float(np.max(errors))}


def serve(module):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints must not pass for an answer
    library = importlib.import_module(module)
    for line in sys.stdin:
        job, group, name, *options = json.loads(line)
        arguments = [library, *workloads.SETS[group][name], *options]
        answer = in_fork(difference, *arguments) if job == "check" else timings(*arguments)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
