"""Print requirements: each dependency and extra at its floor, and the rest of what the tests need."""

import re
import tomllib
from pathlib import Path

config = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
project, groups = config["project"], config["dependency-groups"]

for requirements in project["dependencies"], *project["optional-dependencies"].values():
    print(*(requirement.replace(">=", "==") for requirement in requirements), sep="\n")

for requirement in *groups["test"], *groups["integrations"]:
    if isinstance(requirement, str):
        print(re.sub(r"^([\w-]+)==[\d.]+", r"\1", requirement))
