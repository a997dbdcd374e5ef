"""`evreg card`, and `evreg card --check`."""

import pytest

from tests.support.auditing import CARD, CLAIM, DEFAULT_TEMPLATE, TEMPLATE, carded, citations, edit, render, split_cases
from tests.support.repos import CASES, CONFIG, OUTPUTS, POLICY, SUITE, cases, outputs


def check(repo):
    return repo.evreg("card", TEMPLATE, "--check")


def test_a_claim_is_a_percentage_with_a_citation_that_describes_it(repo):
    run = carded(repo, suite={"version": 7})

    first_line = (repo.path / CARD).read_text().splitlines()[0]
    description = "model-1, qa version 7, n=20, 95% interval "
    assert first_line.startswith(f'It gets [85.0%](evreg:{run["id"][:12]}/correct "{description}')


def test_slices_tables_and_earlier_revisions(repo):
    first = carded(repo)
    repo.git("tag", "v1")
    second = repo.record({OUTPUTS: outputs(20, wrong=[0], errors=[19], latency_ms=250)})

    text = render(
        repo,
        """\
        now {{ claim("qa", "correct", where={"category": "billing"}) }}
        then {{ claim("qa", "correct", at="v1", category="billing") }}
        slow {{ claim("qa", "latency_p95") }}

        {{ table("qa", "correct", by="category") }}
        """,
    )

    assert f"now [90.0%](evreg:{second['id'][:12]}/correct/category=billing " in text
    assert f"then [70.0%](evreg:{first['id'][:12]}/correct/category=billing " in text
    assert "slow [250 ms]" in text
    shipping = next(line for line in text.splitlines() if line.startswith("| correct, category=shipping"))
    assert "| 90.0% |" in shipping and "| 10 (1 errored) |" in shipping
    assert repo.evreg("trace", CARD).code == 0


def test_running_again_changes_no_byte_of_the_card(repo):
    carded(repo, DEFAULT_TEMPLATE)
    before = (repo.path / CARD).read_text()
    repo.run()

    assert render(repo) == before
    assert check(repo).code == 0


def test_the_front_matter_loads_with_huggingface_hub(repo):
    from huggingface_hub import ModelCard

    run = carded(repo, '{{ front_matter(license="mit", task="question-answering") }}\n# Card\n')

    data = ModelCard((repo.path / CARD).read_text()).data
    (result,) = data.eval_results
    assert (data.model_name, data.license, result.task_type) == ("model-1", "mit", "question-answering")
    assert (result.dataset_name, result.metric_type, result.metric_value) == ("qa", "correct", 0.85)
    assert (result.dataset_revision, result.verify_token) == (run["suite_hash"], None)
    assert result.metric_args["citation"] == f"evreg:{run['id'][:12]}/correct"


def test_a_card_names_the_model_that_answered(repo):
    carded(repo)
    repo.record({OUTPUTS: outputs(20, model="model-2")})

    text = render(repo, "{{ front_matter() }}\n" + CLAIM + '{{ table("qa", "correct") }}')

    assert (text.count("model-2 (configured as model-1)"), repo.evreg("trace", CARD).code) == (3, 0)


def test_drafts_and_partial_runs_are_never_cited(repo):
    repo.project().commit({TEMPLATE: CLAIM})
    partial = repo.run("--limit", "2")
    draft = repo.write({OUTPUTS: outputs(20, wrong=[1])}).run()
    assert (partial["status"], draft["status"]) == ("partial", "draft")

    for at, why in (
        ("HEAD", "only partial"),
        ("workspace", "drafts"),
        (draft["id"], "draft"),
        (partial["id"], "partial"),
    ):
        done = repo.write({TEMPLATE: f'{{{{ claim("qa", "correct", at="{at}") }}}}'}).evreg("card", TEMPLATE)
        assert done.code == 2 and why in done.err, done
    assert not (repo.path / CARD).exists()


def test_a_mistake_names_its_line_and_leaves_the_card_alone(repo):
    carded(repo)
    repo.write({"../outside.md": "private"})
    before = (repo.path / CARD).read_text()
    mistakes = {
        '{{ claim("qa", "corect") }}': "Did you mean 'correct'?",
        '{{ claim("qb", "correct") }}': "Did you mean 'qa'?",
        '{{ claim("qa", "correct", category="refunds") }}': "applies to no case",
        '{{ claim("qa", "cost_per_task") }}': "unknown",
        '{{ table("qa", "corect", by="category") }}': "no metric 'corect'",
        "{{ accuracy }}": "'accuracy' is undefined",
        "{% if %}": "Expected an expression",
        "{{ claim.__globals__.x }}": "unsafe",
        '{% include "../../outside.md" %}': "outside the repository",
    }

    for source, message in mistakes.items():
        done = repo.write({TEMPLATE: f"# Card\n{source}\n"}).evreg("card", TEMPLATE)
        assert done.code == 2 and f"{TEMPLATE}:2" in done.err and message in done.err, done
    assert (repo.path / CARD).read_text() == before


def test_names_with_markup_stay_text_and_still_trace(repo):
    labels = ["a|b", "<script>x</script>", "[x](y) 50%", "naïve/ü=1,2+3.", "{{ 7*7 }}"]
    rows = [case | {"category": labels[i % 5]} for i, case in enumerate(cases(20))]
    repo.project(rows, system={"model": {"id": 'm "1" <b>|`x` -->'}}).record()

    text = render(repo, DEFAULT_TEMPLATE)

    body = text.split("# Model card")[1]
    assert "<script>" not in body and "<b>" not in body
    assert {line.count("|") for line in body.splitlines() if line.startswith("|")} == {7}
    traced = repo.evreg("trace", CARD, "--json")
    assert traced.code == 0, traced
    assert {f"category={label}" for label in labels} <= {claim["slice"] for claim in traced.json["claims"]}


def test_check_fails_on_any_edited_digit(repo):
    carded(repo, '{{ front_matter() }}\n{{ claim("qa", "correct") }} on 20 cases.\n\n{{ table("qa") }}\n')
    text = (repo.path / CARD).read_text()
    citation = citations(text)[0]
    other_run = citation[:6] + ("0" if citation[6] != "0" else "1") + citation[7:]
    edits = [
        ("[85.0%]", "[95.0%]"),
        ("[85.0%]", "1[85.0%]"),
        ("n=20", "n=200"),
        ("| 85.0% |", "| 85.1% |"),
        ("value: 0.85", "value: 0.95"),
        ("on 20 cases", "on 200 cases"),
        (f"({citation}", f"({other_run}"),
        (f"`{citation}`", f"`{citation.replace('correct', 'pass_rate')}`"),
        (text.splitlines()[-1], ""),
        (text.splitlines()[-3], ""),
    ]
    assert check(repo).code == 0

    for old, new in edits:
        (repo.path / CARD).write_text(text.replace(old, new, 1))
        done = check(repo)
        assert done.code == 1 and "EDITED" in done.out, (new, done)


def test_check_accepts_the_card_as_editors_save_it(repo):
    carded(repo, DEFAULT_TEMPLATE)
    text = (repo.path / CARD).read_text()
    saved = "\ufeff" + text.replace(" | ", "   |  ").replace("\n", "\r\n").rstrip()

    repo.write({CARD: saved.encode(), TEMPLATE: DEFAULT_TEMPLATE.replace(b"\n", b"\r\n")})

    assert check(repo).code == 0


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda repo: repo.write({OUTPUTS: outputs(20)}), OUTPUTS),
        (lambda repo: repo.write({CASES: split_cases()[:19]}), "c019"),
        (lambda repo: repo.update(SUITE, checks=[{"name": "correct", "type": "contains"}]), "correct"),
        (lambda repo: edit(repo, "model-1", "model-2", CONFIG), "model-2"),
    ],
)
def test_a_claim_expires_when_its_inputs_change(repo, change, named):
    carded(repo)
    change(repo)
    repo.commit()

    done = check(repo)

    assert done.code == 3 and named in done.out.splitlines()[1], done
    assert repo.evreg("trace", CARD).code == 0


def test_an_expired_card_is_mended_by_rendering_it_and_an_edit_outranks_expiry(repo):
    carded(repo)
    repo.record({OUTPUTS: outputs(20)})
    assert check(repo).code == 3

    edit(repo, "[85.0%]", "[100.0%]")
    assert check(repo).code == 1

    assert "[100.0%]" in render(repo)
    assert check(repo).code == 0


def test_changes_outside_the_inputs_and_after_a_pinned_revision_expire_nothing(repo):
    run = carded(repo)
    repo.commit({"README.md": "News", POLICY: {"gates": [{"metric": "correct", "min": 0.5}]}})
    assert check(repo).code == 0

    render(repo, f'{{{{ claim("qa", "correct", at="{run["id"][:12]}") }}}}')
    repo.commit({OUTPUTS: outputs(20)})
    assert check(repo).code == 0


def test_a_card_among_its_own_inputs_is_told_the_way_out(repo):
    repo.project().record({"CARD.md.j2": CLAIM})
    repo.evreg("card", "CARD.md.j2")
    repo.commit()

    done = repo.evreg("card", "CARD.md.j2", "--check")
    assert done.code == 3 and "add '!CARD.md'" in done.out

    repo.update(CONFIG, systems={"bot": {"replay": OUTPUTS, "deps": ["!CARD.md"]}}).record()
    repo.evreg("card", "CARD.md.j2")
    repo.commit()
    assert repo.evreg("card", "CARD.md.j2", "--check").code == 0


def test_a_card_of_every_suite_expires_when_one_is_added(repo):
    repo.project().update(CONFIG, systems={"bot": {"replay": OUTPUTS, "deps": [OUTPUTS]}}).record()
    render(repo, DEFAULT_TEMPLATE)
    repo.commit({"suites/more/suite.yaml": repo.read(SUITE) | {"cases": cases(3)}})

    done = check(repo)

    assert done.code == 3 and "more: HEAD has this suite" in done.out


def test_a_commit_with_no_suite_is_told_that_results_can_be_imported(repo):
    repo.commit({CONFIG: {}, TEMPLATE: CLAIM, "reports/all.md.j2": DEFAULT_TEMPLATE})
    for command in (["card", TEMPLATE], ["card", "reports/all.md"], ["export"]):
        done = repo.evreg(*command)
        assert (done.code, "evreg import FILE" in done.err) == (2, True), done
