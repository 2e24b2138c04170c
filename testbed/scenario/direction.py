"""Whether a metric should rise or fall, where the words of its name leave no doubt."""

import re
from typing import Literal

Direction = Literal["maximize", "minimize"]


def _any_of(words: str) -> re.Pattern[str]:
    """Whole words, which may be plural or numbered, as in `errors` and `acc5`."""
    return re.compile(rf"\b(?:{words.replace(' ', '|').replace('_', ' ?')})(?:e?s|\d+)?\b")


_RISING = _any_of(
    "accuracy accuracies acc f1 precision recall auc auroc auprc map iou miou dice bleu rouge"
    " psnr ssim r2 ndcg mrr reward"
)
_FALLING = _any_of(
    "loss log_loss error err mse nmse rmse mae mape nll cross_entropy perplexity ppl regret gap"
    " distance grad_norm gradient_norm ber bler cer wer"
)
# These make another quantity of a metric: `accuracy_drop` should fall, and `neg_loss` rise.
_DERIVED = _any_of(
    "neg negative minus inv inverse no non free without drop decrease reduction degradation"
    " increase gain improvement change delta diff difference std var variance spread"
)
_CAMEL_HUMP = re.compile(r"(?<=[a-z\d]{2})(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def direction_of(metric: str) -> Direction | None:
    words = re.sub(r"[\W_]+", " ", _CAMEL_HUMP.sub(" ", metric)).lower().strip()
    if _DERIVED.search(words):
        return None
    if words.endswith((" loss", " error")):  # Also `dice_loss`.
        return "minimize"
    rises, falls = bool(_RISING.search(words)), bool(_FALLING.search(words))
    return None if rises == falls else "maximize" if rises else "minimize"
