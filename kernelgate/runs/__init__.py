"""One-shot runs: their admission, their queue, their events and their record."""
