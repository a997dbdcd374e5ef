#!/bin/sh
# Install evreg and each peer into its own folder under $PEERS_DIR. promptfoo needs micromamba, for Node.js.
set -eu
: "${PEERS_DIR:?set PEERS_DIR to the folder that will hold the peers}"
checkout=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "$PEERS_DIR"
cd "$PEERS_DIR"

python_tool() {
    name=$1
    shift
    python3 -m venv "$name"
    "$name/bin/pip" install --quiet "$@"
}

python_tool pydantic-evals pydantic-evals==2.85.0 openai==3.76.1
python_tool dvc dvc==3.68.0
python_tool evreg "$checkout" openai==3.76.1
python_tool inspect-ai inspect-ai==0.3.299 openai==3.76.1
python_tool deepeval deepeval==4.3.1 openai==3.76.1

# promptfoo needs Node.js 22.22 or newer.
[ -x node/bin/node ] || micromamba create --quiet --yes --prefix "$PWD/node" -c conda-forge nodejs=24.16.0
mkdir -p promptfoo
PATH="$PWD/node/bin:$PATH" npm install --prefix promptfoo --ignore-scripts --no-audit --no-fund promptfoo@0.126.0
