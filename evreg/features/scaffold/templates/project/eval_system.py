"""The system under test. Replace the body of `answer` with a call to yours."""

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Kenya": "Nairobi"}


def answer(case: dict[str, str]) -> str:
    for country, capital in CAPITALS.items():
        if country in case["input"]:
            return f"The capital of {country} is {capital}."
    return "I can't help with that."
