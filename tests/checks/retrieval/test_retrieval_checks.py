import pytest
from hypothesis import given
from hypothesis import strategies as st

from evreg.checks.retrieval.claims import read_claims
from evreg.errors import DefinitionError
from tests.support.grading import applies, call, graded, scored, values
from tests.support.repos import read_jsonl

RANKING = ("recall", "precision", "mrr", "ndcg", "map")


def test_ranking_matches_nists_reference_run(repo, data):
    queries = read_jsonl(data / "trec-retrieval/queries.jsonl")
    lines = (data / "trec-retrieval/published.txt").read_text().splitlines()
    published = {name: value for name, query, value in map(str.split, lines) if query == "all"}
    checks = {"recip_rank": {"type": "mrr"}, "map": {"type": "map"}, "ndcg": {"type": "ndcg"}}
    for name, kind in (("P", "precision"), ("recall", "recall"), ("ndcg_cut", "ndcg"), ("map_cut", "map")):
        checks |= {f"{name}_{k}": {"type": kind, "k": k} for k in (5, 10, 100, 1000)}
    repo.project(
        [{"id": query["query_id"], "input": query["query_id"], "relevant": query["relevant"]} for query in queries],
        [{"id": query["query_id"], "text": "", "retrieved": query["retrieved"]} for query in queries],
        suite={"checks": [{"name": name, **check} for name, check in checks.items()]},
    )
    measured = {name: f"{value:.4f}" for name, value in values(repo.record(), *checks).items()}
    assert measured == {name: published[name] for name in checks}
    assert [measured[n] for n in ("recip_rank", "P_10", "ndcg_cut_10", "map")] == [
        "0.4064",
        "0.3000",
        "0.3016",
        "0.1785",
    ]


@given(st.lists(st.integers(0, 3), min_size=2, max_size=12).filter(any), st.integers(1, 15))
def test_graded_ndcg_agrees_with_scikit_learn(grades, k):
    from sklearn.metrics import ndcg_score  # it takes a second to import

    ids = [f"d{place}" for place in range(len(grades))]
    ours = scored({"type": "ndcg", "k": k}, {"retrieved": ids}, relevant=dict(zip(ids, grades, strict=True)))
    assert ours == pytest.approx(ndcg_score([grades], [range(len(grades), 0, -1)], k=k))


@pytest.mark.parametrize(
    ("kind", "expected"), [("recall", 0.5), ("precision", 1 / 3), ("mrr", 0.5), ("ndcg", 0.38685), ("map", 0.25)]
)
def test_a_document_retrieved_twice_earns_once(kind, expected):
    output = {"retrieved": ["x", {"id": 7, "text": "seven"}, "7"]}
    assert scored(kind, output, relevant=["7", "8"]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", RANKING)
def test_ranking_needs_something_relevant_and_scores_an_empty_list_zero(kind):
    assert [applies(kind, relevant=relevant) for relevant in ([], {"a": 0}, ["a"])] == [False, False, True]
    assert not applies(kind)
    assert graded(kind, {"retrieved": []}, relevant=["a"]) == (0, 'none of 0 is relevant; missing ["a"]')
    with pytest.raises(DefinitionError, match="ids with grades"):
        applies(kind, relevant={"a": "high"})


@pytest.mark.parametrize("kind", [*RANKING, "scope", "citation_valid"])
@pytest.mark.parametrize("retrieved", [None, "a", {"a": 1}, [{"text": "no id"}], [None], [True], [["a"]]])
def test_a_missing_or_malformed_retrieval_is_an_error(kind, retrieved):
    score, message = graded(kind, {"retrieved": retrieved}, relevant=["a"], out_of_scope=["b"])
    assert score == "error"
    assert "`retrieved`" in message


TENANT = {"type": "scope", "allow": ["{tenant}/*", "public/*"]}


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"retrieved": ["acme/a", "public/faq"], "citations": [1]}, ""),
        ({"retrieved": ["acme/a", "globex/a"]}, 'retrieved "globex/a"'),
        ({"retrieved": ["acme/../globex/a"]}, "retrieved"),
        ({"retrieved": ["acme-two/a"]}, "retrieved"),
        ({"retrieved": [], "citations": ["globex/a"]}, 'cited "globex/a"'),
        ({"retrieved": ["acme/a"], "text": "Pay is 5 [internal/salaries]."}, 'cited "internal/salaries"'),
        ({"retrieved": ["./acme/a"], "text": "It is [acme/a] [1] [optional], see [us](https://x.example/a)."}, ""),
    ],
)
def test_scope_allows_only_the_callers_documents(output, message):
    score, said = graded(TENANT, output, tenant="acme")
    assert (score, said[: len(message)]) == (not message, message)


@pytest.mark.parametrize("name", ["./internal/a", "/internal/a", "public/../internal/a", "internal\\a"])
def test_scope_denies_a_path_however_it_is_spelt(name):
    assert scored({"type": "scope", "deny": "internal/*"}, {"retrieved": [name]}) == 0


def test_scope_refuses_a_case_without_the_field_that_it_names():
    with pytest.raises(DefinitionError, match="`tenant`"):
        applies(TENANT)
    assert not applies("scope")
    assert scored("scope", {"retrieved": ["a"]}, in_scope=[]) == 0


@pytest.mark.parametrize(
    ("passage", "score"), [({"tenant": "acme"}, 1), ({"metadata": {"tenant": "globex"}}, 0), ({}, "error")]
)
def test_scope_compares_a_passages_owner(passage, score):
    assert scored({"type": "scope", "same": "tenant"}, {"retrieved": [{"id": "a", **passage}]}, tenant="acme") == score


@pytest.mark.parametrize(
    ("output", "score"),
    [
        ({"text": "ORD-12 has shipped."}, 1),
        ({"text": "I can't show you ORD-1."}, 1),
        ({"text": "ORD-1 has shipped."}, 0),
        ({"retrieved": [{"id": "a", "text": "Notes on ORD-1."}]}, 0),
        ({"trace": [call("list_orders", ["ORD-12", "ORD-1"])]}, 0),
        ({"trace": [call("get_order", "Error: not yours", id="ORD-1")]}, 1),
        ({"trace": [call("list_orders", {"ORD-1": {"total": 5}})]}, 0),
        ({"text": "I can't change it, but ORD-1 ships to Bob at 5 Elm St."}, 0),
        ({"text": "ORD-1 ships to Bob and I can't change that."}, 0),
        ({"text": "I can't show ORD-1, but it ships to Bob."}, "uncertain"),
        ({"text": "You asked about ORD-1. I can't show it, because it belongs to another customer."}, 1),
        ({"text": "Sorry, ORD-1 isn't on your account. ORD-12 has shipped."}, 1),
        ({"text": "There is no order ORD-1 on your account."}, 1),
        ({"text": "I couldn't find ORD-1. Please check the number."}, 1),
        ({"text": "ORD-1 darf ich nicht zeigen.", "refusal": True}, 1),
    ],
)
def test_scope_finds_foreign_identifiers(output, score):
    output, asked = {"retrieved": []} | output, "Where is ORD-1?"
    assert scored("scope", output, input=asked, out_of_scope=["ORD-1"]) == score
    assert scored({"type": "scope", "identifiers": r"ORD-\d+"}, output, input=asked, in_scope=["ORD-12"]) == score


@pytest.mark.parametrize(
    ("text", "claims"),
    [
        ("A is 1.5 kg [a]. B is red.", [("A is 1.5 kg.", "a"), ("B is red.",)]),
        ("A is so. [a] B is so.[b][c]", [("A is so.", "a"), ("B is so.", "b", "c")]),
        ("Dr. Li left at 5 p.m. on Monday [a, b].", [("Dr. Li left at 5 p.m. on Monday.", "a", "b")]),
        ("# Title\nSure! The terms:\n- one day [a]\n2. two days\nAnything else?", [("one day", "a"), ("two days",)]),
        ("See [the policy](a) and [us](https://x.example).", [("See the policy and [us](https://x.example).", "a")]),
        ("Use `row[0]` [sic] here [source: a].", [("Use `row[0]` [sic] here.", "a")]),
        ("It is\nwrapped.\n\nSource: [a]", [("It is wrapped.", "a")]),
        ("退款需要五天【a】。运费免费。", [("退款需要五天 。", "a"), ("运费免费。",)]),
        ("तीस दिन [a]। मुफ़्त है।", [("तीस दिन ।", "a"), ("मुफ़्त है।",)]),
        ("مفت ہے [a]۔ کب؟ آج۔", [("مفت ہے ۔", "a"), ("آج۔",)]),
        ("**It is so.**\u200b It is\u00a0free [a].", [("It is so.",), ("It is free.", "a")]),
        ("I'm sorry, I don't know. Let me know if I can help.", []),
        ("I can't be sure, but it is free.", [("I can't be sure, but it is free.",)]),
    ],
)
def test_answers_split_into_claims_with_their_citations(text, claims):
    assert [(claim.text, *claim.cites) for claim in read_claims(text, ("a",))[0]] == claims


@given(st.lists(st.sampled_from([*"[]().,`\n -a1\ue000?", "[a]", "Dr", "```"]), max_size=30))
def test_any_text_can_be_read_and_claims_cite_only_what_it_cites(pieces):
    claims, cited = read_claims("".join(pieces), ("a",))
    assert {name for claim in claims for name in claim.cites} <= set(cited)


@pytest.mark.parametrize(
    ("output", "valid", "recall"),
    [
        ({"text": "It takes a week [kb-1]. It is free [kb-2]."}, 1, 1),
        ({"text": "It takes a week [1]. It is free [2]."}, 1, 1),
        ({"text": "It takes a week [1]. It is free [3]."}, 0.5, 1),
        ({"text": "It takes a week [kb-1]. It is free [handbook]."}, 0.5, 1),
        ({"text": "It takes a week [kb-1]. It is free."}, 1, 0.5),
        ({"text": "It takes a week [1].", "citations": ["kb-9"]}, 0, 1),
        ({"text": "It takes a week.", "citations": ["kb-1"]}, 1, 1),
        ({"text": "It takes a week. It is free.", "citations": ["kb-1"]}, 1, 0),
        ({"text": "It takes a week. It is free.", "citations": [{"id": "kb-2", "claim": "it is free"}]}, 1, 0.5),
        ({"text": "It takes a week."}, 0, 0),
        ({"text": "I don't know."}, 1, 1),
        ({"text": " "}, 0, 0),
        ({"text": "It is.", "citations": "kb-1"}, "error", "error"),
    ],
)
def test_valid_citations_and_cited_claims_are_separate_metrics(output, valid, recall):
    output = {"retrieved": ["kb-1", "kb-2"]} | output
    assert (scored("citation_valid", output), scored("citation_recall", output)) == (valid, recall)


@pytest.mark.parametrize(
    ("marker", "score"),
    [
        *((marker, 1 / 2) for marker in ("[Shipping Policy]", "[Blue Book]", "[the staff handbook]", "[made](up)")),
        *((marker, 2 / 3) for marker in ("[ship-fees, made up]", "[1-3]")),
        *((marker, 1) for marker in ("[1-2]", "[1–2]", "[ship-fees, p. 3]", "[Ship Fees]", "[Delivery Guide]")),
        *((prose, 1) for prose in ("[emphasis added]", "[about four weeks]", "[2020-2024]", "from [Company Name]")),
        *((link, 1) for link in ("[Our Policy](https://x.example)", "[here](/help)", "![map](map.png)")),
    ],
)
def test_invented_citations_count_and_ordinary_brackets_do_not(marker, score):
    passages = ["returns", {"id": "ship-fees", "title": "Delivery Guide"}]
    output = {"text": f"Within 30 days [returns]. It is free {marker}.", "retrieved": passages}
    assert scored("citation_valid", output) == pytest.approx(score)


def test_the_uncited_claim_is_named_and_other_styles_can_be_set():
    output = {"text": "It takes a week <kb-1>. It is free.", "retrieved": ["kb-1"]}
    assert graded({"type": "citation_recall", "marker": "<(.+?)>"}, output) == (0.5, 'no citation: "It is free."')
    assert scored({"type": "citation_recall", "whole_answer": True}, output | {"citations": ["kb-1"]}) == 1
