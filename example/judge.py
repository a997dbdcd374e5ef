"""A stand-in for a model judge: an answer is grounded if its words and numbers come from the context.

It imports nothing of the assistant's. If it did, every edit there would change the judge, and break its series.
"""

import re
from typing import Any


def _words(text: str) -> set[str]:
    uncited = re.sub(r"\[[^\]]*\]", "", text.lower())
    return {re.sub(r"(ed|s)$", "", word) for word in re.findall(r"\d+|[a-z]{4,}", uncited)}


def grade(request: dict[str, Any]) -> dict[str, str]:
    passages = [request["context"] or "", *(passage["text"] for passage in request["retrieved"] or ())]
    if unsupported := sorted(_words(request["output"]) - _words(" ".join(passages))):
        return {"reason": f"The context never says: {', '.join(unsupported)}.", "verdict": "fail"}
    return {"reason": "Every word of the answer is in the context.", "verdict": "pass"}
