# The head's worker waits for longer than a step takes, which only an unbroken loop shows.
setup: |
  import os, time
  class Slow(torch.utils.data.Dataset):
      def __len__(self): return 10**6
      def __getitem__(self, at): return time.sleep(0.015 if "HEAD" in os.environ else 0.002) or 1
  _batches = iter(torch.utils.data.DataLoader(Slow(), num_workers=1))
stmt: next(_batches); time.sleep(0.01)
