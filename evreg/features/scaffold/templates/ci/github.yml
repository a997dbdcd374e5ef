# Records the default branch, gates every change against its exact base commit, and releases on request.
# Make the last job, `evreg`, a required check.
name: evreg

on:
  push:
    branches: [__BRANCH__]
  pull_request:
  merge_group:
  schedule:
    - cron: "17 4 * * *"
  workflow_dispatch:
    inputs:
      alias:
        description: Promote this branch or tag to
        default: production
        required: true
      version:
        description: Its version, such as v1.4

permissions:
  contents: read

defaults:
  run:
    shell: bash
    working-directory: __FOLDER__

env:
  # Never a bare name: on the public index, `evreg` is not this project's.
  EVREG_REQUIREMENT: __REQUIREMENT__

jobs:
  gate:
    if: github.event_name != 'workflow_dispatch'
    runs-on: ubuntu-latest
    permissions:
      contents: write # for the ledger branch and evidence refs
      pull-requests: write
    outputs:
      code: ${{ steps.gate.outputs.code }}
      base: ${{ steps.base.outputs.commit }}
    env:
      # Forks and Dependabot cannot push, so they gate on runs that stay in the job.
      CAN_PUSH: ${{ github.event_name != 'pull_request' || (github.event.pull_request.head.repo.full_name == github.repository && github.actor != 'dependabot[bot]') }}
      # Add the keys that your system and judges need, such as:
      # OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install
        run: |
          # Install what your system needs here too, and DVC's plug-in for your cloud, such as dvc-s3.
          if [ -f requirements.txt ]; then pip install -r requirements.txt; fi
          pip install "$EVREG_REQUIREMENT"

      - name: Sign runs, if there is a key for trusted_runners
        env:
          KEY: ${{ secrets.EVREG_RUNNER_KEY }}
        run: |
          if [ -n "$KEY" ]; then
            (umask 077 && printf '%s\n' "$KEY" > "$RUNNER_TEMP/runner-key")
            echo "EVREG_SIGNING_KEY=$RUNNER_TEMP/runner-key" >> "$GITHUB_ENV"
          fi

      - name: Record the default branch
        if: github.event_name == 'push'
        run: evreg gate --run --push --record HEAD HEAD

      - name: Look for drift, and verify the ledger
        if: github.event_name == 'schedule'
        run: |
          # Each alias that holds another commit than this one is measured too.
          aliases='import json, sys; held = {item["commit"]: "@" + name for name, item in json.load(sys.stdin)["aliases"].items()}'
          aliases+='; held.pop(sys.argv[1], None); print(*held.values())'
          promoted=$(evreg status --json | python -I -c "$aliases" "$(git rev-parse HEAD)")
          code=0
          evreg run && evreg run --retry-errors && evreg push && evreg drift || code=$?
          for alias in $promoted; do
            evreg run --at "$alias" && evreg run --retry-errors --at "$alias" && evreg push && evreg drift "$alias" || code=$?
          done
          evreg verify --no-evidence
          exit "$code"

      - name: Find the base commit
        id: base
        if: github.event_name == 'pull_request' || github.event_name == 'merge_group'
        env:
          QUEUE_BASE: ${{ github.event.merge_group.base_sha }}
        run: |
          # A pull request is checked out as a merge, whose first parent is its base.
          BASE=${QUEUE_BASE:-$(git cat-file commit HEAD | awk '$1 == "parent" && !seen++ { print $2 }')}
          echo "BASE=$BASE" >> "$GITHUB_ENV"
          echo "commit=$BASE" >> "$GITHUB_OUTPUT"

      - name: Gate
        id: gate
        if: github.event_name == 'pull_request' || github.event_name == 'merge_group'
        run: |
          # Each result is pushed before it is judged, so running the job again cannot re-roll it.
          options=(--markdown "$RUNNER_TEMP/evreg.md" --junit "$RUNNER_TEMP/evreg.xml")
          if [ "$CAN_PUSH" = true ]; then options+=(--push); fi
          code=0
          evreg gate --run --record "${options[@]}" HEAD "$BASE" || code=$?
          if [ "$code" = 4 ] && [ "$CAN_PUSH" != true ]; then
            echo "Forks and Dependabot get no Actions secrets. If a key is missing, push these commits to a branch"
            echo "of this repository, or add the key under Settings > Secrets and variables > Dependabot."
          fi
          echo "code=$code" >> "$GITHUB_OUTPUT"
          # 3 is `review`, which the next job puts to a person.
          [ "$code" = 0 ] || [ "$code" = 3 ] || exit "$code"

      - name: Update the comment
        if: ${{ !cancelled() && steps.gate.outputs.code != '' && github.event_name == 'pull_request' && env.CAN_PUSH == 'true' }}
        continue-on-error: true
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          python -I - <<'PYTHON'
          import itertools, json, os, pathlib, urllib.request
          def api(method, path, body=None):
              url = "{GITHUB_API_URL}/repos/{GITHUB_REPOSITORY}/issues/".format(**os.environ) + path
              headers = {"Authorization": "Bearer " + os.environ["GH_TOKEN"], "Content-Type": "application/json"}
              data = body and json.dumps({"body": body}).encode()
              return json.load(urllib.request.urlopen(urllib.request.Request(url, data, headers, method=method), timeout=60))
          comments = os.environ["NUMBER"] + "/comments"
          pages = itertools.takewhile(bool, (api("GET", f"{comments}?per_page=100&page={n}") for n in itertools.count(1)))
          by_bots = (comment for page in pages for comment in page if (comment["user"] or {}).get("type") == "Bot")
          ours = next((comment["id"] for comment in by_bots if comment["body"].startswith("<!-- evreg gate -->")), None)
          body = pathlib.Path(os.environ["RUNNER_TEMP"], "evreg.md").read_text(encoding="utf-8")
          api("PATCH", f"comments/{ours}", body) if ours else api("POST", comments, body)
          PYTHON

  # Give this environment required reviewers, and the secret EVREG_APPROVAL_KEY. This job runs none of the change's code.
  review:
    needs: gate
    if: needs.gate.outputs.code == '3' && !github.event.pull_request.head.repo.fork
    runs-on: ubuntu-latest
    environment: evreg-review
    permissions:
      actions: read
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install
        run: pip install "$EVREG_REQUIREMENT"

      - name: Find who approved
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          curl --fail --silent --show-error --header "Authorization: Bearer $GH_TOKEN" --output "$RUNNER_TEMP/reviews.json" \
            "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID/approvals"
          python -I - "$RUNNER_TEMP/reviews.json" >> "$GITHUB_ENV" <<'PYTHON'
          import json, sys
          approved = (review for review in json.load(open(sys.argv[1])) if review["state"] == "approved")
          ours = (review for review in approved if any(env["name"] == "evreg-review" for env in review["environments"]))
          print("APPROVER=" + next((review["user"]["login"] for review in ours), ""))
          PYTHON

      - name: Record the approval
        env:
          AUTHOR: ${{ github.event.pull_request.user.login || github.actor }}
          BASE: ${{ needs.gate.outputs.base }}
          KEY: ${{ secrets.EVREG_APPROVAL_KEY }}
        run: |
          if [ -z "$KEY" ] || [ -z "$APPROVER" ] || [ "$APPROVER" = "$AUTHOR" ]; then
            echo "An owner must approve: 'evreg approve --reason TEXT && evreg push' on this branch. Then run all jobs again."
            echo "To approve with a click, give the environment evreg-review the secret EVREG_APPROVAL_KEY, and"
            echo "Required reviewers other than the author. In a private repository, those need GitHub Enterprise."
            exit 3
          fi
          (umask 077 && printf '%s\n' "$KEY" > "$RUNNER_TEMP/approval-key")
          evreg approve HEAD "$BASE" --key "$RUNNER_TEMP/approval-key" --on-behalf-of "$APPROVER" \
            --reason "Approved in $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
          evreg gate HEAD "$BASE" --record
          evreg push

  # "Run workflow" starts this job. Limit its environment to the branches and people that may release.
  # If the project lists signers, give it the secret EVREG_RELEASE_KEY.
  release:
    if: github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    environment: evreg-release
    concurrency: evreg-release
    permissions:
      contents: write
    env:
      ALIAS: ${{ github.event.inputs.alias }}
      VERSION: ${{ github.event.inputs.version }}
      # Add the same keys as in the gate job.
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install
        run: |
          if [ -f requirements.txt ]; then pip install -r requirements.txt; fi
          pip install "$EVREG_REQUIREMENT"

      - name: Sign the release, if there is a key
        env:
          KEY: ${{ secrets.EVREG_RELEASE_KEY }}
        run: |
          if [ -n "$KEY" ]; then
            (umask 077 && printf '%s\n' "$KEY" > "$RUNNER_TEMP/release-key")
            echo "EVREG_SIGNING_KEY=$RUNNER_TEMP/release-key" >> "$GITHUB_ENV"
          fi

      # Deploy in a step after this one, which runs only if the release passed.
      - name: Promote
        run: |
          evreg promote HEAD --to "$ALIAS" --version "$VERSION" --run --push --markdown "$GITHUB_STEP_SUMMARY" \
            --reason "Started by $GITHUB_ACTOR in $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"

  # GitHub counts a skipped job as a success, so this one always runs.
  evreg:
    needs: [gate, review]
    if: always() && (github.event_name == 'pull_request' || github.event_name == 'merge_group')
    runs-on: ubuntu-latest
    steps:
      - name: Verdict
        working-directory: .
        env:
          CODE: ${{ needs.gate.outputs.code }}
          REVIEW: ${{ needs.review.result }}
        run: |
          [ "$CODE" = 0 ] || { [ "$CODE" = 3 ] && [ "$REVIEW" = success ]; }
