"""Times training steps on GPU 0, in Reknit and in PyTorch. Both compute in full float32, from data on the host.

    python benchmarks/gpu.py [--workloads NAME ...]

With --cpu, small batches run on XLA's CPU device and PyTorch's. That checks the script, and says nothing of a GPU.
"""

import argparse
import os
import sys

import workloads
from measure import in_fork

#: name: (kind, its sizes), with ten times the batch that the CPU gets
WORKLOADS = {
    name: (kind, {**sizes, "batch": 10 * sizes["batch"]})
    for name, (kind, sizes) in workloads.MAIN.items()
    if name in ("tagger", "cell", "conv", "mlp")
}
WORKLOADS["resnet"] = ("resnet", {**workloads.IMAGES, "batch": 128, "minibatches": 2})
#: The speed-ups that Reknit aims at, where they are not 1.
TARGETS = {"cell": 2}


def time_reknit(kind, sizes, options):
    if options.cpu:
        os.environ["REKNIT_GPU_PLATFORM"] = "cpu"
    import on_cntk

    on_cntk.C.try_set_default_device(gpu := on_cntk.C.gpu(0))
    step, batches = getattr(on_cntk, kind)(**sizes), workloads.minibatches(kind, sizes)
    smallest = min(step.model.parameters, key=lambda parameter: parameter.value.size)
    return {"seconds": workloads.seconds_per_step(step, batches, options.seconds, smallest.asarray), "on": str(gpu)}


def time_torch(kind, sizes, options, variant):
    import on_torch
    import torch

    device = torch.device("cpu" if options.cpu else "cuda")
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    with device:
        step = getattr(on_torch, kind)(**sizes, **variant)

    def copy_and_step(*batch):
        step(*(x.to(device, non_blocking=True) for x in batch))

    batches = [on_torch.convert(kind, batch) for batch in workloads.minibatches(kind, sizes)]
    finish = None if options.cpu else torch.cuda.synchronize
    return {"seconds": workloads.seconds_per_step(copy_and_step, batches, options.seconds, finish)}


def torch_variants(kind, sizes):
    import on_torch

    return {"variants": on_torch.variants(kind, sizes)}


def report(name, options):
    """Prints a workload's row, against PyTorch's best variant, and tells whether both ran."""
    kind, sizes = WORKLOADS[name]
    if options.cpu:
        sizes = {**sizes, "batch": 8, "minibatches": 2}
    ours = in_fork(time_reknit, kind, sizes, options)
    variants = [{}] if options.cpu else in_fork(torch_variants, kind, sizes).get("variants", [{}])
    trials = [in_fork(time_torch, kind, sizes, options, variant) for variant in variants]
    for trial in (ours, *trials):
        if "error" in trial:
            print(f"{name}: {trial['error']}", file=sys.stderr)
    theirs = min((trial["seconds"] for trial in trials if "seconds" in trial), default=None)
    if theirs is None or "error" in ours:
        return False
    times = f"{ours['seconds'] * 1e3:.3g} ms | {theirs * 1e3:.3g} ms | {theirs / ours['seconds']:.2f}x"
    print(f"| {name} | {sizes['batch']} | {ours['on']} | {times} | {TARGETS.get(name, 1)}x |", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=3, help="how long to time each trial")
    parser.add_argument("--cpu", action="store_true", help="run without a GPU")
    options = parser.parse_args()
    print("| Workload | Batch | Device | Reknit | PyTorch | Speed-up | Target |\n" + "|---" * 7 + "|", flush=True)
    passed = [report(name, options) for name in options.workloads]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
