# Records the default branch, and gates every merge request as it would be once merged into its target.
# Set the variable EVREG_GITLAB_TOKEN to an access token with the api and write_repository scopes.
# Mask it and your model's keys, and clear "Protect variable" on them: merge request jobs get no protected variable.

# With workflow rules, jobs that have no rules of their own join merge request pipelines too.
# Without them, the gate alone would decide a merge, and the project's own tests would not.
workflow:
  rules:
    - when: always

.evreg:
  stage: __STAGE__
  needs: []
  image: python:3.12
  inherit:
    default: [tags]
  variables:
    # Never a bare name: on the public index, `evreg` is not this project's.
    EVREG_REQUIREMENT: __REQUIREMENT__
  before_script:
    - __CD__
    - pip install "$EVREG_REQUIREMENT"
    - |
      if git grep -q filter=lfs -- ':/*.gitattributes' && ! command -v git-lfs > /dev/null; then
        apt-get update -qq && apt-get install -y -qq git-lfs && git lfs install --local --skip-repo
      fi
      # A runner may reuse this folder, with another job's records in it.
      rm -rf "$(git rev-parse --git-common-dir)/evreg"
      # To sign runs for trusted_runners, make EVREG_SIGNING_KEY a variable of type File.
      if [ -n "${EVREG_SIGNING_KEY:-}" ]; then chmod 600 "$EVREG_SIGNING_KEY"; fi

      # Install what your system needs here, and DVC's plug-in for your cloud, such as dvc-s3.
      install_system() { if [ -f requirements.txt ]; then pip install -r requirements.txt; fi; }

      with_login() { case $2 in http*) echo "${2%%://*}://$1@${2#*://}.git" ;; *) echo "$2.git" ;; esac; }

      require_push() {
        if [ -n "${EVREG_GITLAB_TOKEN:-}" ]; then
          count=${GIT_CONFIG_COUNT:-0}
          export "GIT_CONFIG_KEY_$count=remote.origin.pushurl" "GIT_CONFIG_COUNT=$((count + 1))"
          export "GIT_CONFIG_VALUE_$count=$(with_login "oauth2:$EVREG_GITLAB_TOKEN" "$CI_PROJECT_URL")"
        fi
        if [ -z "${EVREG_LEDGER_REMOTE:-}" ] && ! git push --dry-run --no-verify origin HEAD:refs/evreg/probe > /dev/null 2>&1; then
          echo "This job cannot push its results. Under Settings > CI/CD, do one of these:"
          echo "  Variables: set EVREG_GITLAB_TOKEN to a token with write_repository, and clear 'Protect variable'."
          echo "  Job token permissions: turn on 'Allow Git push requests to the repository'."
          exit 2
        fi
      }

      # The same two commits always give the same merge, so a job that is run again finds its results.
      merge_into() {
        if git merge-base --is-ancestor "$1" HEAD; then return; fi
        head=$(git rev-parse HEAD) && date=$(git show --no-patch --format=%cI HEAD)
        git checkout --quiet --detach "$1"
        GIT_AUTHOR_NAME=evreg GIT_AUTHOR_EMAIL=evreg@localhost GIT_AUTHOR_DATE=$date \
          GIT_COMMITTER_NAME=evreg GIT_COMMITTER_EMAIL=evreg@localhost GIT_COMMITTER_DATE=$date \
          git merge --quiet --no-ff --message "Merge $head" "$head" || {
          echo "This branch does not merge cleanly into $CI_MERGE_REQUEST_TARGET_BRANCH_NAME. Merge or rebase it."
          exit 2
        }
        git submodule update --quiet --recursive
      }

      # In a fork, `origin` is the fork, whose default branch and ledger are whatever its owner made them.
      fetch_target() {
        if [ "$(git rev-parse --is-shallow-repository)" = true ]; then
          git fetch --quiet --no-recurse-submodules --unshallow origin "$(git rev-parse HEAD)"
        fi
        if [ "$CI_MERGE_REQUEST_PROJECT_URL" != "$CI_PROJECT_URL" ]; then
          git remote set-url origin "$(with_login "gitlab-ci-token:$CI_JOB_TOKEN" "$CI_MERGE_REQUEST_PROJECT_URL")"
          git for-each-ref --format='delete %(refname)' refs/remotes/origin | git update-ref --no-deref --stdin
        fi
        branch=$CI_MERGE_REQUEST_TARGET_BRANCH_NAME
        git fetch --quiet --no-recurse-submodules origin "+refs/heads/$branch:refs/remotes/origin/$branch" || {
          echo "This job cannot read $CI_MERGE_REQUEST_PROJECT_URL. Have a member run this pipeline there, or add"
          echo "this fork to that project's allowlist, under Settings > CI/CD > Job token permissions."
          exit 2
        }
      }

evreg-record:
  extends: .evreg
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - require_push
    - install_system
    - evreg gate --run --push --record HEAD HEAD

evreg-drift:
  extends: .evreg
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - require_push
    - install_system
    - |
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

# Start this job in a pipeline of the default branch, with the variables EVREG_ALIAS and EVREG_VERSION if you like.
# Protect its environment. If the project lists signers, scope EVREG_RELEASE_KEY (type File) to it.
evreg-release:
  extends: .evreg
  environment:
    name: evreg-release
    action: verify
  resource_group: evreg-release
  rules:
    - if: $CI_PIPELINE_SOURCE != "schedule" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: manual
      allow_failure: true
  script:
    - require_push
    - install_system
    - if [ -n "${EVREG_RELEASE_KEY:-}" ]; then chmod 600 "$EVREG_RELEASE_KEY"; export EVREG_SIGNING_KEY=$EVREG_RELEASE_KEY; fi
    # Deploy after this command, which fails unless the release passed.
    - |
      evreg promote HEAD --to "${EVREG_ALIAS:-production}" --version "${EVREG_VERSION:-}" --run --push \
        --reason "Started by $GITLAB_USER_EMAIL in $CI_JOB_URL"

evreg-gate:
  extends: .evreg
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - |
      # Each result is pushed before it is judged, so running the job again cannot re-roll it. A fork cannot push.
      options=(--markdown "$CI_PROJECT_DIR/evreg.md" --junit "$CI_PROJECT_DIR/evreg.xml")
      if [ "$CI_MERGE_REQUEST_PROJECT_URL" = "$CI_PROJECT_URL" ]; then require_push; options+=(--push); fi
      # Merged results and merge trains name their base. Otherwise it is the target branch as it stands.
      BASE=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-}
      if [ -z "$BASE" ]; then
        fetch_target
        BASE=$(git rev-parse "refs/remotes/origin/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME")
        merge_into "$BASE"
      elif [ "$CI_MERGE_REQUEST_PROJECT_URL" != "$CI_PROJECT_URL" ]; then
        fetch_target
      fi
    - install_system
    - |
      code=0
      evreg gate --run --record "${options[@]}" HEAD "$BASE" || code=$?
      echo "$BASE" > "$CI_PROJECT_DIR/evreg.base"
      if [ "$code" = 4 ]; then
        echo "If a key is missing: forks get none of this project's variables, and merge requests get only those"
        echo "that have 'Protect variable' cleared, under Settings > CI/CD > Variables."
      fi
      exit "$code"
  after_script:
    - |
      [ -n "${EVREG_GITLAB_TOKEN:-}" ] && [ -f evreg.md ] || exit 0
      python -I - <<'PYTHON'
      import itertools, json, os, pathlib, urllib.request
      def api(method, path, body=None):
          headers = {"PRIVATE-TOKEN": os.environ["EVREG_GITLAB_TOKEN"], "Content-Type": "application/json"}
          data = body and json.dumps({"body": body}).encode()
          request = urllib.request.Request(os.environ["CI_API_V4_URL"] + path, data, headers, method=method)
          return json.load(urllib.request.urlopen(request, timeout=60))
      notes = "/projects/{CI_MERGE_REQUEST_PROJECT_ID}/merge_requests/{CI_MERGE_REQUEST_IID}/notes".format(**os.environ)
      pages = itertools.takewhile(bool, (api("GET", f"{notes}?per_page=100&page={n}") for n in itertools.count(1)))
      me = api("GET", "/user")["id"]
      mine = (note for page in pages for note in page if note["author"]["id"] == me)
      ours = next((note["id"] for note in mine if note["body"].startswith("<!-- evreg gate -->")), None)
      body = pathlib.Path("evreg.md").read_text(encoding="utf-8")
      api("PUT", f"{notes}/{ours}", body) if ours else api("POST", notes, body)
      PYTHON
  artifacts:
    when: always
    paths: [evreg.md, evreg.base]
    reports:
      junit: evreg.xml

# When the gate says `review`, an owner starts this job. It runs none of the change's code.
# Protect its environment, and scope EVREG_APPROVAL_KEY (type File) to it. That needs GitLab Premium.
evreg-review:
  extends: .evreg
  environment:
    name: evreg-review
    action: verify
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      when: manual
      allow_failure: true
  script:
    - |
      if [ -z "${EVREG_APPROVAL_KEY:-}" ] || [ -z "${EVREG_GITLAB_TOKEN:-}" ]; then
        echo "This job needs the variables EVREG_APPROVAL_KEY and EVREG_GITLAB_TOKEN, with 'Protect variable' cleared."
        echo "Or have an owner run 'evreg approve --reason TEXT && evreg push' on this branch, and retry evreg-gate."
        exit 3
      fi
      require_push
      api() { curl --fail --silent --show-error --location --header "Authorization: Bearer $EVREG_GITLAB_TOKEN" "$@"; }
      project="$CI_API_V4_URL/projects/$CI_PROJECT_ID"
      failed='import json, sys; print(next(job["id"] for job in json.load(sys.stdin) if job["name"] == "evreg-gate"))'
      gate=$(api "$project/pipelines/$CI_PIPELINE_ID/jobs?scope=failed&per_page=100" | python -I -c "$failed")
      BASE=$(api "$project/jobs/$gate/artifacts/evreg.base")
      if [ -z "${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-}" ]; then fetch_target; merge_into "$BASE"; fi
    - chmod 600 "$EVREG_APPROVAL_KEY"
    - evreg approve HEAD "$BASE" --key "$EVREG_APPROVAL_KEY" --on-behalf-of "$GITLAB_USER_EMAIL" --reason "Approved in $CI_JOB_URL"
    - evreg push
    - api --request POST --output /dev/null "$project/jobs/$gate/retry"
