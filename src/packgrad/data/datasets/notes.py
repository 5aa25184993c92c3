"""Notes on what reading did, kept short however many files there are."""

from __future__ import annotations

import re

_MOST_ALIKE = 3


class Notes(list[tuple[str, str]]):
    """Sentences, each after the file that it is about, or after ""."""

    def add(self, sentence: str, path: str = "") -> None:
        self.append((path, sentence if sentence.startswith(path) else f"{path}: {sentence}"))

    def summary(self) -> list[str]:
        alike: dict[str, list[str]] = {}
        for path, sentence in dict.fromkeys(self):
            kind = re.sub(r"\d[\d,]*", "", sentence.removeprefix(path)) if path else sentence
            alike.setdefault(kind, []).append(sentence)
        for sentences in alike.values():
            if len(sentences) > _MOST_ALIKE:
                sentences[1:] = [f"likewise in {len(sentences) - 1:,} more files"]
        return [sentence for sentences in alike.values() for sentence in sentences]
