"""Run with the real CNTK 2.7, this writes where it cuts minibatches to recorded.txt. It must suit Python 3.6."""

import itertools
import os
import tempfile
import warnings

import cntk as C

RECORDED = os.path.join(os.path.dirname(os.path.abspath(__file__)), "recorded.txt")
LENGTHS = [3, 1, 7, 2, 2, 5, 1, 1, 9, 4, 6]
#: The source's arguments, the minibatch sizes to cycle through, and the partitions.
CASES = {
    "one sweep": ({"max_sweeps": 1}, [6], None),
    "across sweeps": ({"max_sweeps": 3}, [17], None),
    "ends with the sweep": ({"max_sweeps": 2}, [41], None),
    "changing sizes": ({"max_sweeps": 2}, [1, 12, 5], None),
    "max_samples overshoots": ({"max_samples": 50}, [10], None),
    "max_samples met": ({"max_samples": 13}, [100], None),
    "counted by labels": ({"max_sweeps": 2, "by_labels": True}, [4], None),
    "partition 0 of 2": ({"max_sweeps": 2}, [20], (2, 0)),
    "partition 1 of 2": ({"max_sweeps": 2}, [20], (2, 1)),
    "truncated": ({"max_sweeps": 1, "truncation_length": 4}, [8], None),
    "truncated across sweeps": ({"max_sweeps": 2, "truncation_length": 3}, [10], None),
}


def describe(case, folder):
    """Each minibatch as its values of x, sequence by sequence, with a full stop if it ends a sweep."""
    options, sizes, partitions = CASES[case]
    options, path = dict(options), os.path.join(str(folder), "data.ctf")
    with open(path, "w") as file:
        for id, length in enumerate(LENGTHS):
            file.writelines(f"{id} |x {10 * id + t}{' |y 1' * (t == 0)}\n" for t in range(length))
    streams = {"x": C.io.StreamDef("x", 1)}
    if "truncation_length" not in options:
        streams["y"] = C.io.StreamDef("y", 1, defines_mb_size=options.pop("by_labels", False))
    source = C.io.MinibatchSource(C.io.CTFDeserializer(path, streams), randomize=False, **options)
    words = []
    for size in itertools.cycle(sizes):
        minibatch = source.next_minibatch(size, None, None, *(partitions or ()))
        if not minibatch:
            return " ".join(words)
        x = minibatch[source.streams.x]
        if "truncation_length" in options:  # CNTK cannot show the values of these
            word = f"{x.num_samples}in{x.num_sequences}"
        else:
            word = ",".join(f"{s[0, 0]:.0f}-{s[-1, 0]:.0f}" for s in x.as_sequences())
        words.append(word + "." * x.end_of_sweep)
        for data in minibatch.values():  # CNTK cannot reuse a buffer that has been looked at
            getattr(data.data, "erase", bool)()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, open(RECORDED, "w") as output:
        output.writelines(f"{case}: {describe(case, folder)}\n" for case in CASES)
