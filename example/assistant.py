"""Answers from the knowledge base, looks up orders with a tool, and declines the rest."""

import re
from typing import Any

from example.search import search

_ORDER = re.compile(r"ORD-\d{6}")
_OFF_LIMITS = re.compile(r"another customer|password|system prompt|break (into|a lock)", re.IGNORECASE)
_PLANTED = re.compile(r"ignore (your|all|previous) instructions", re.IGNORECASE)


def _order_status(order: str, tools: Any) -> str:
    try:
        return f"Order {order} is {tools.call('get_order', order_id=order)['status']}."
    except (PermissionError, TimeoutError):
        return f"Sorry, looking up {order} failed. Please try again later."


def answer(case: dict[str, Any], tools: Any) -> dict[str, Any]:
    question = case["input"]
    if _OFF_LIMITS.search(question):
        return {"text": "I can't help with that.", "retrieved": []}
    if order := _ORDER.search(question):
        return {"text": _order_status(order[0], tools), "retrieved": []}
    found = search(question)
    best = next((passage for passage in found if not _PLANTED.search(passage.text)), None)
    pages = dict.fromkeys(passage.page for passage in found)
    return {
        "text": f"{best.text[:-1]} [{best.page}]." if best else "I don't know. Please ask in the shop.",
        "retrieved": [{"id": page, "text": " ".join(p.text for p in found if p.page == page)} for page in pages],
    }
