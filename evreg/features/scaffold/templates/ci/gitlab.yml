# Records the default branch, and gates every merge request and merge train against its exact base commit.
# Set EVREG_GITLAB_TOKEN (masked) to a project access token with the api and write_repository scopes.
# Without it, as in a fork, the gate works on runs that stay in the job.

.evreg:
  image: python:3.12
  variables:
    EVREG_REQUIREMENT: __REQUIREMENT__
  before_script:
    - __CD__
    - pip install "$EVREG_REQUIREMENT"
    - |
      if [ -n "${EVREG_GITLAB_TOKEN:-}" ]; then
        export EVREG_LEDGER_REMOTE="$CI_SERVER_PROTOCOL://oauth2:$EVREG_GITLAB_TOKEN@$CI_SERVER_HOST:$CI_SERVER_PORT/$CI_PROJECT_PATH.git"
      fi
      share() { if [ -n "${EVREG_GITLAB_TOKEN:-}" ]; then evreg push; fi; }
      # To sign runs for trusted_runners, make EVREG_SIGNING_KEY a variable of type File.
      if [ -n "${EVREG_SIGNING_KEY:-}" ]; then chmod 600 "$EVREG_SIGNING_KEY"; fi
      # Install what your system needs here.
      install_system() { if [ -f requirements.txt ]; then pip install -r requirements.txt; fi; }

evreg-record:
  extends: .evreg
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - install_system
    - evreg run --if-needed
    - evreg run --retry-errors
    - evreg push

evreg-drift:
  extends: .evreg
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - install_system
    - evreg run
    - evreg run --retry-errors
    - evreg push
    - evreg verify --no-evidence
    - evreg drift

evreg-gate:
  extends: .evreg
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - install_system
    - |
      # Merged results and merge trains name their base. Otherwise it is the target branch as it stands.
      target="refs/heads/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
      BASE=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$(git ls-remote --exit-code origin "$target" | cut -f 1)}
      echo "Gating against ${BASE:?}"
    # These may fail, as on the change that introduces evreg. The gate stops for whatever it still lacks.
    - evreg run --if-needed --at "$BASE" && evreg run --retry-errors --at "$BASE" || true
    - evreg run --if-needed && evreg run --retry-errors || true
    # Pushing first means that running the job again cannot re-roll a result.
    - share
    - evreg rescore "$BASE" --if-needed || evreg run --if-needed --at "$BASE" --suite-from HEAD || true
    - evreg confirm HEAD "$BASE" || true
    - share
    - code=0
    - evreg gate HEAD "$BASE" --record --markdown "$CI_PROJECT_DIR/evreg.md" --junit "$CI_PROJECT_DIR/evreg.xml" || code=$?
    - share
    - echo "$BASE" > "$CI_PROJECT_DIR/evreg.base"
    - exit "$code"
  after_script:
    - |
      [ -n "${EVREG_GITLAB_TOKEN:-}" ] && [ -f evreg.md ] || exit 0
      api() { curl --fail --silent --show-error --header "PRIVATE-TOKEN: $EVREG_GITLAB_TOKEN" "$@"; }
      notes="$CI_API_V4_URL/projects/$CI_MERGE_REQUEST_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
      ours='import json, sys; print(next((n["id"] for n in json.load(sys.stdin) if n["body"].startswith("<!-- evreg gate -->")), ""))'
      id=$(api "$notes?per_page=100&sort=asc" | python -I -c "$ours")
      if [ -n "$id" ]; then
        api --request PUT --data-urlencode body@evreg.md --output /dev/null "$notes/$id"
      else
        api --data-urlencode body@evreg.md --output /dev/null "$notes"
      fi
  artifacts:
    when: always
    paths: [evreg.md, evreg.base]
    reports:
      junit: evreg.xml

# When the gate says `review`, an owner starts this job. It runs none of the change's code.
# Protect its environment, and scope EVREG_APPROVAL_KEY (type File) to it.
evreg-review:
  extends: .evreg
  environment:
    name: evreg-review
    action: verify
  needs: []
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      when: manual
      allow_failure: true
  script:
    - |
      api() { curl --fail --silent --show-error --location --header "PRIVATE-TOKEN: $EVREG_GITLAB_TOKEN" "$@"; }
      project="$CI_API_V4_URL/projects/$CI_PROJECT_ID"
      failed='import json, sys; print(next(job["id"] for job in json.load(sys.stdin) if job["name"] == "evreg-gate"))'
      gate=$(api "$project/pipelines/$CI_PIPELINE_ID/jobs?scope=failed&per_page=100" | python -I -c "$failed")
      BASE=$(api "$project/jobs/$gate/artifacts/evreg.base")
    - chmod 600 "$EVREG_APPROVAL_KEY"
    - evreg approve HEAD "$BASE" --key "$EVREG_APPROVAL_KEY" --on-behalf-of "$GITLAB_USER_EMAIL" --reason "Approved in $CI_JOB_URL"
    - evreg push
    - api --request POST --output /dev/null "$project/jobs/$gate/retry"
