"""One step of DistributedDataParallel, with this file as each of the two processes."""

import os
import subprocess
import sys

import torch

import vis4d_ops


class Detector(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.offsets = torch.nn.Conv2d(3, 18, 3)
        self.conv = vis4d_ops.nn.DeformConv2d(3, 16, 3)
        self.attention = vis4d_ops.nn.MultiScaleDeformableAttention(16, 1, 2, 3)
        self.double()

    def forward(self, images):
        pixels = self.conv(images, self.offsets(images)).flatten(2).mT
        references = pixels[:, :, None, :2].sigmoid()
        return self.attention(pixels, references, pixels, [(4, 5)]).square().mean()


def step(model, images):
    model(images).backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    return [parameter.detach() for parameter in model.parameters()]


def images():
    return torch.randn(4, 3, 6, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def test_two_processes_take_the_step_of_one(tmp_path):
    loopback = {**os.environ, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    ranks = [
        subprocess.Popen([sys.executable, __file__, str(rank), tmp_path], env=loopback)
        for rank in range(2)
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    for rank in range(2):
        parameters = torch.load(tmp_path / f"{rank}.pt", weights_only=True)
        torch.testing.assert_close(parameters, step(Detector(), images()), rtol=0, atol=1e-12)


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), sys.argv[2]
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    model = torch.nn.parallel.DistributedDataParallel(Detector())
    torch.save(step(model, images().chunk(2)[rank]), f"{folder}/{rank}.pt")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
