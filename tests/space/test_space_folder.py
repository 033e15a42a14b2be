from importlib.metadata import version
from pathlib import Path

import yaml
from packaging.requirements import Requirement

SPACE = Path(__file__).parents[2] / "space"


def test_the_header_is_one_that_the_hub_takes():
    header = yaml.safe_load((SPACE / "README.md").read_text(encoding="utf-8").split("---")[1])
    assert header["sdk"] == "gradio"
    assert header["sdk_version"].split(".")[0] == version("gradio").split(".")[0]
    assert (SPACE / header["app_file"]).is_file()
    assert isinstance(header["python_version"], str)
    assert len(header["short_description"]) <= 60


def test_the_requirements_hold_here_and_under_a_spaces_cap_on_torch():
    lines = (SPACE / "requirements.txt").read_text().splitlines()
    required = {r.name: r.specifier for r in (Requirement(x) for x in lines if x[0] != "#")}
    assert "2.11.0" in required["torch"]
    for name, specifier in required.items():
        assert specifier.contains(version(name), prereleases=True)
