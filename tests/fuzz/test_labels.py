"""Changed labelled sets. Each must be scored, or raise an Error."""

import json
import random
import time
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from support.labelled_sets import SIZE, coco, write

from fuzz import mutations, rounds
from weebill import Error
from weebill.evaluation.answers import Answer, Task
from weebill.evaluation.metrics import scorer
from weebill.evaluation.run_lengths import encoded
from weebill.evaluation.sets import ModelFacts, read_set

WORDS = ["nan", "inf", "-1", "0,5", "1e308", "[]", "{}", "null", '""', "true", "*a", "&a", "val", "names", "\0", "²"]
POLYGON = {"segmentation": [[1, 1, 9, 2, 8, 9, 2, 8]], "keypoints": [3, 3, 2, 5, 5, 1], "area": 9, "iscrowd": 0}
RUNS = {"segmentation": {"size": SIZE, "counts": encoded(np.eye(*SIZE))["counts"].decode()}}
YAML = "path: .\nval: images\nnames:\n  0: cat\n  1: dog\nkpt_shape: [2, 3]\nkpt_oks_sigmas: [0.1, 0.2]\n"
POSE = "1 0.5 0.5 0.5 0.5 0.4 0.4 2 0.6 0.6 1\n"
SEEDS = [
    ({"labels/a.txt": "0 0.5 0.5 0.2 0.2\n1 0.3 0.3 0.1 0.1\n"}, Task.BOXES),
    ({"labels/a.txt": "0 0.1 0.1 0.9 0.2 0.8 0.9\n1 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5\n"}, Task.MASKS),
    ({"labels/a.txt": "1 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5\n"}, Task.ROTATED_BOXES),
    ({"labels/a.txt": POSE, "data.yaml": YAML}, Task.KEYPOINTS),
    ({"coco.json": json.dumps(coco(POLYGON, RUNS), indent=1)}, Task.MASKS),
    ({"coco.json": json.dumps(coco(POLYGON), indent=1)}, Task.KEYPOINTS),
    ({"coco.json": json.dumps(coco(POLYGON), indent=1)}, Task.ROTATED_BOXES),
    ({"list.txt": "images/a.png\tdog\nimages/a.png cat\n"}, Task.CLASSES),
]


def score_itself(data, task):
    found = read_set(data, ModelFacts({task}, ["cat", "dog"], 2, 2 if task == Task.KEYPOINTS else None))
    counted = scorer(found.tasks, found.sigmas)
    for sample in found.samples:
        counted.add(unread := sample.truth(None), unread.missed())
        truth = sample.truth(SIZE)
        objects = truth.objects and replace(truth.objects, scores=np.ones(len(truth.objects.classes)))
        counted.add(truth, Answer(truth.classes, objects))
    assert not counted.score().value > 1


def test_label_readers(tmp_path):
    rng, counts, end = random.Random(rounds.SEED), Counter(), time.process_time() + rounds.SECONDS
    while time.process_time() < end if rounds.SECONDS else counts.total() < 400:
        files, task = SEEDS[index := rng.randrange(len(SEEDS))]
        folder, name = rounds.folder("labels", tmp_path) / str(index), rng.choice(list(files))
        changed = mutations.change_text(rng, files[name], WORDS, 0).encode(errors="replace")
        changed = mutations.change_bytes(rng, changed) if rng.random() < 0.05 else changed
        write({"images/a.png": None} | files | {name: changed}, folder)
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                score_itself(Path(folder, name if task == Task.CLASSES else ""), task)
            counts["scored"] += 1
        except Error:
            counts["refused"] += 1
    print(counts)
    assert min(counts["scored"], counts["refused"]) > counts.total() / 10
