"""Evaluate on several ranks and merge: torchrun --nproc-per-node 4 examples/workers_torch.py"""

import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import streameval as se
from streameval.integrations.torch import all_merge, padding_mask

images, digits = load_digits(return_X_y=True)
model = RidgeClassifier().fit(images[:1000], digits[:1000])
dataset = TensorDataset(torch.tensor(images[1000:]), torch.tensor(digits[1000:]))

torch.distributed.init_process_group("gloo")
sampler = DistributedSampler(dataset, shuffle=False)
loader = DataLoader(dataset, batch_size=64, sampler=sampler)

matrix = se.ConfusionMatrix(10)
# 797 rows do not divide by 4, so the sampler repeats three; the mask leaves them out.
for (x, y), mask in zip(loader, padding_mask(sampler).split(64), strict=True):
    matrix.update(y, model.decision_function(x), mask=mask)

m = all_merge(matrix).compute()
if torch.distributed.get_rank() == 0:
    print(f"{m.count} rows, accuracy {m.accuracy():.4f}, macro F1 {m.f1(average='macro'):.4f}")
torch.distributed.destroy_process_group()
