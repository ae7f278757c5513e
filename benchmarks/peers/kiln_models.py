"""Print each provider's names for Kiln's models, and the pairs that Kiln suggests for evals."""

import json
from importlib.metadata import version

from kiln_ai.adapters.ml_model_list import built_in_models

providers, suggested = {}, []
for model in built_in_models:
    for offer in model.providers:
        if offer.model_id:
            providers.setdefault(offer.name.value, {}).setdefault(model.name, offer.model_id)
        if offer.suggested_for_evals:
            suggested.append([offer.name.value, model.name, offer.model_id])
source = f"kiln-ai {version('kiln-ai')}"
print(json.dumps({"source": source, "providers": providers, "suggested": suggested}))
