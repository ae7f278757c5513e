"""Write kiln_core/llm/kiln_models.json from the model list of the Kiln that we test against."""

import json

from benchmarks.harness import ask_peer
from dev import ROOT
from kiln_core.llm.providers import PROVIDERS

found = ask_peer("kiln", "kiln_models.py")
providers = {name: models for name, models in found["providers"].items() if name in PROVIDERS}
table = json.dumps({"source": found["source"], "providers": providers}, indent=1, sort_keys=True)
(ROOT / "kiln_core" / "llm" / "kiln_models.json").write_text(table + "\n", newline="\n")
print(f"Wrote {sum(map(len, providers.values()))} names from {found['source']}.")
