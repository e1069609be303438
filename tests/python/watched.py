"""A model that Spark's workers can import, and that notes what they do with it."""

import os
from pathlib import Path

import flatnet


class WatchedModel(flatnet.Model):
    """Its log's path travels as its first target name."""

    def predict(self, x, **options):
        is_planned = bool(self._evaluators)
        threads = len(os.listdir("/proc/self/task"))
        outputs = super().predict(x, **options)
        new_threads = len(os.listdir("/proc/self/task")) - threads
        with Path(self.labels.targets[0]).open("a") as log:
            print(os.getpid(), int(not is_planned), len(x), new_threads, file=log)
        return outputs
