import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "data.md"


def test_the_samples_run():
    blocks, names = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL), {}
    for block in blocks:
        exec(block, names)
    assert names["trainer"].total_number_of_samples_seen == 10
