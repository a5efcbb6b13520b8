"""Train a linear classifier on three clouds of points, and score it before and after."""

import torch

import tallymark as tm

torch.manual_seed(0)
clouds = [((0.0, 0.0), 34), ((3.0, 0.0), 33), ((0.0, 3.0), 33)]
points = torch.cat([torch.tensor(centre) + 0.5 * torch.randn(count, 2) for centre, count in clouds])
labels = torch.cat([torch.full((count,), label) for label, (_, count) in enumerate(clouds)])

device = "cuda" if torch.cuda.is_available() else "cpu"
points, labels = points.to(device), labels.to(device)

torch.manual_seed(0)
model = torch.nn.Linear(2, 3).to(device)
print("accuracy before training:", tm.accuracy(labels, model(points)))

optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
for _ in range(200):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(points), labels).backward()
    optimizer.step()
print("accuracy after training:", tm.accuracy(labels, model(points)))
