"""One method per file. Each sees a standard form, and never the learner that it came from."""
