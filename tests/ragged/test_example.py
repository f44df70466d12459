import runpy
from pathlib import Path


def test_the_example_learns(capsys):
    accuracy, baseline = runpy.run_path(Path(__file__).parents[2] / "examples" / "unicode_names.py")["main"]()
    assert accuracy > 0.93 > 0.7 > baseline
    assert "held-out accuracy" in capsys.readouterr().out
