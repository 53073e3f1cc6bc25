# The head's producer is slower than the steps, which shows only once its full buffer is used up.
setup: |
  import os, queue, threading, time
  _items = queue.Queue(150)
  for _ in range(150): _items.put(1)
  def produce():
      while True: _items.put(time.sleep(0.01 if "HEAD" in os.environ else 0.001) or 1)
  threading.Thread(target=produce, daemon=True).start()
stmt: (_items.get(), time.sleep(0.005))[0]
