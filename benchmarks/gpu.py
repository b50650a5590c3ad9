"""Times training steps on GPU 0, in Reknit and in PyTorch. Both compute in full float32, from data on the host.

    python benchmarks/gpu.py [--workloads NAME ...]

With --cpu, small batches run on XLA's CPU device and PyTorch's. That checks the script, and says nothing of a GPU.
"""

import argparse
import os
import sys
import time

import workloads
from measure import in_fork

#: name: (kind, its sizes), with ten times the batch that the CPU gets
WORKLOADS = {
    name + suffix: (kind, {**sizes, "batch": 10 * sizes["batch"]})
    for suffix, group in (("", workloads.MAIN), ("_odd", workloads.ODD))
    for name, (kind, sizes) in group.items()
    if name in ("tagger", "cell", "conv", "mlp")
}
WORKLOADS["resnet"] = ("resnet", {**workloads.IMAGES, "batch": 128, "minibatches": 2})


def sized(name, options):
    kind, sizes = WORKLOADS[name]
    return kind, {**sizes, "batch": 8, "minibatches": 2} if options.cpu else sizes


def time_reknit(options):
    if options.cpu:
        os.environ["REKNIT_GPU_PLATFORM"] = "cpu"
    import on_cntk

    on_cntk.C.try_set_default_device(gpu := on_cntk.C.gpu(0))
    results = {"device": str(gpu)}
    for name in options.workloads:
        kind, sizes = sized(name, options)
        step, batches = getattr(on_cntk, kind)(**sizes), workloads.minibatches(kind, sizes)
        finish = min(step.model.parameters, key=lambda parameter: parameter.value.size).asarray
        start = time.perf_counter()
        step(*batches[0])
        first = time.perf_counter() - start
        results[name] = workloads.seconds_per_step(step, batches, options.seconds, finish), first
    return results


def time_torch(options):
    import gpu_torch
    import torch

    device, finish = (torch.device("cpu"), None) if options.cpu else (torch.device("cuda"), torch.cuda.synchronize)
    results = {}
    for name in options.workloads:
        kind, sizes = sized(name, options)
        minibatches, results[name] = workloads.minibatches(kind, sizes), []
        for variant in [set()] if options.cpu else gpu_torch.variants(kind):
            torch.compiler.reset()
            step, convert = gpu_torch.training(kind, sizes, variant, device)
            seconds = workloads.seconds_per_step(step, list(map(convert, minibatches)), options.seconds, finish)
            results[name].append((seconds, sorted(variant)))
            print(f"{name} in PyTorch, {sorted(variant)}: {seconds * 1e3:.3g} ms", file=sys.stderr, flush=True)
    return results


def compared(ours, trials):
    seconds, variant = min(trials)
    return f"{seconds * 1e3:.3g} ms ({', '.join(variant) or 'plain'}) | {seconds / ours:.2f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=1, help="how long to time each trial")
    parser.add_argument("--cpu", action="store_true", help="run without a GPU")
    options = parser.parse_args()
    ours, theirs = in_fork(time_reknit, options), in_fork(time_torch, options)
    if error := ours.get("error") or theirs.get("error"):
        sys.exit(error)
    print(ours["device"])
    print("| Workload | Batch | First step | Reknit | PyTorch | Speed-up | PyTorch, CUDA graphs allowed | Speed-up |")
    print("|---" * 8 + "|")
    for name in options.workloads:
        (seconds, first), trials = ours[name], theirs[name]
        cells = [name, sized(name, options)[1]["batch"], f"{first:.1f} s", f"{seconds * 1e3:.3g} ms"]
        cells += [compared(seconds, [trial for trial in trials if "graph" not in trial[1]]), compared(seconds, trials)]
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
