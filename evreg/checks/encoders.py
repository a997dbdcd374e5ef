"""Small pretrained text models, run in this process. torch and transformers come with the `models` extra."""

import threading
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from evreg.errors import DefinitionError

_LONGEST_WINDOW = 512
_OVERLAP = 64
_BATCH = 8


def require_extra() -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise DefinitionError("this check needs the `models` extra", fix="Install it: pip install 'evreg[models]'")


class Encoder:
    """A text longer than the model takes is read in overlapping windows, so that none of it goes unseen."""

    def __init__(self, source: str, revision: str | None, *, classifies: bool) -> None:
        require_extra()
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        kind = transformers.AutoModelForSequenceClassification if classifies else transformers.AutoModel
        # Neither a pickle nor a repository's own code is ever run.
        options = {"revision": revision, "trust_remote_code": False}
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
            self._model = kind.from_pretrained(source, use_safetensors=True, **options).eval()
        except (OSError, ValueError) as error:
            raise DefinitionError(
                f"cannot load the model {source}: {str(error).splitlines()[0]}",
                fix="Check its name and revision. It needs safetensors weights, and the network the first time.",
            ) from error
        self.labels = [str(label).lower() for _, label in sorted(self._model.config.id2label.items())]
        self._window = min(self._tokenizer.model_max_length, _LONGEST_WINDOW)
        self._lock = threading.Lock()

    def _read(self, text: str, second: str | None = None) -> list[tuple[Any, Any]]:
        """The model's output and attention mask for each batch of windows. `second` is whole in every window."""
        import torch

        texts = [part.encode(errors="replace").decode() for part in (text, second) if part is not None]
        with self._lock, torch.inference_mode():
            if second and len(self._tokenizer.tokenize(texts[1])) > self._window // 2:
                raise ValueError("a claim is too long for this model")
            windows = self._tokenizer(
                *texts,
                truncation="only_first",
                max_length=self._window,
                stride=min(_OVERLAP, self._window // 4),
                return_overflowing_tokens=True,
                padding=True,
                return_tensors="pt",
            )
            windows.pop("overflow_to_sample_mapping")
            batches = (
                {name: values[start : start + _BATCH] for name, values in windows.items()}
                for start in range(0, len(windows["input_ids"]), _BATCH)
            )
            return [(self._model(**batch)[0], batch["attention_mask"]) for batch in batches]

    def highest(self, text: str, second: str | None = None) -> dict[str, float]:
        """Each label's highest probability in any window."""
        import torch

        logits = torch.cat([output for output, _ in self._read(text, second)])
        apart = len(self.labels) == 1 or self._model.config.problem_type == "multi_label_classification"
        chances = logits.sigmoid() if apart else logits.softmax(dim=1)
        return dict(zip(self.labels, chances.amax(dim=0).tolist(), strict=True))

    def _embedding(self, text: str) -> Any:
        return sum((states * mask.unsqueeze(-1)).sum(dim=(0, 1)) for states, mask in self._read(text))

    def closest(self, text: str, others: Sequence[str]) -> float:
        """The highest cosine between the mean-pooled embeddings of `text` and of one of `others`."""
        import torch

        embedding = self._embedding(text)
        return max(float(torch.cosine_similarity(embedding, self._embedding(other), dim=0)) for other in others)
