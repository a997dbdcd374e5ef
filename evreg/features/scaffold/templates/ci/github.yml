# Records the default branch, and gates every change against its exact base commit.
# Make the last job, `evreg`, a required check.
name: evreg

on:
  push:
    branches: [__BRANCH__]
  pull_request:
  merge_group:
  schedule:
    - cron: "17 4 * * *"

permissions:
  contents: read

defaults:
  run:
    shell: bash
    working-directory: __FOLDER__

env:
  EVREG_REQUIREMENT: __REQUIREMENT__

jobs:
  gate:
    runs-on: ubuntu-latest
    permissions:
      contents: write # for the ledger branch and evidence refs
      pull-requests: write
    outputs:
      code: ${{ steps.gate.outputs.code }}
      base: ${{ steps.base.outputs.commit }}
    env:
      # A fork cannot push, so it gates on runs that stay in the job.
      CAN_PUSH: ${{ github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository }}
      # Add the keys that your system and judges need, such as:
      # OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install
        run: |
          # Install what your system needs here too.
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
        run: |
          evreg run --if-needed
          evreg run --retry-errors
          evreg push

      - name: Look for drift, and verify the ledger
        if: github.event_name == 'schedule'
        run: |
          evreg run
          evreg run --retry-errors
          evreg push
          evreg verify --no-evidence
          evreg drift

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

      - name: Measure
        if: github.event_name == 'pull_request' || github.event_name == 'merge_group'
        run: |
          # Pushing first means that running the job again cannot re-roll a result.
          share() { if [ "$CAN_PUSH" = true ]; then evreg push; fi; }
          # These may fail, as on the change that introduces evreg. The gate stops for whatever it still lacks.
          evreg run --if-needed --at "$BASE" && evreg run --retry-errors --at "$BASE" || true
          evreg run --if-needed && evreg run --retry-errors || true
          share
          evreg rescore "$BASE" --if-needed || evreg run --if-needed --at "$BASE" --suite-from HEAD || true
          evreg confirm HEAD "$BASE" || true
          share

      - name: Gate
        id: gate
        if: github.event_name == 'pull_request' || github.event_name == 'merge_group'
        run: |
          code=0
          evreg gate HEAD "$BASE" --record --markdown "$RUNNER_TEMP/evreg.md" --junit "$RUNNER_TEMP/evreg.xml" || code=$?
          if [ "$CAN_PUSH" = true ]; then evreg push; fi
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
          issues="repos/$GITHUB_REPOSITORY/issues"
          ours='.[] | select(.user.type == "Bot" and (.body | startswith("<!-- evreg gate -->"))) | .id'
          id=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$ours" | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent --method PATCH "$issues/comments/$id" --field "body=@$RUNNER_TEMP/evreg.md"
          else
            gh api --silent "$issues/$NUMBER/comments" --field "body=@$RUNNER_TEMP/evreg.md"
          fi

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
          approved='map(select(.state == "approved" and any(.environments[]; .name == "evreg-review")))[0].user.login // ""'
          echo "APPROVER=$(gh api "repos/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID/approvals" --jq "$approved")" >> "$GITHUB_ENV"

      - name: Record the approval
        env:
          AUTHOR: ${{ github.event.pull_request.user.login || github.actor }}
          BASE: ${{ needs.gate.outputs.base }}
          KEY: ${{ secrets.EVREG_APPROVAL_KEY }}
        run: |
          if [ -z "$KEY" ] || [ -z "$APPROVER" ] || [ "$APPROVER" = "$AUTHOR" ]; then
            echo "This needs the evreg-review environment's key, and a reviewer there other than the author."
            echo "Or have an owner run 'evreg approve' and 'evreg push', and then run all jobs again."
            exit 3
          fi
          (umask 077 && printf '%s\n' "$KEY" > "$RUNNER_TEMP/approval-key")
          evreg approve HEAD "$BASE" --key "$RUNNER_TEMP/approval-key" --on-behalf-of "$APPROVER" \
            --reason "Approved in $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
          evreg gate HEAD "$BASE" --record
          evreg push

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
