name: Classification transforms
axes:
  policy: [none, RandAugment, TrivialAugmentWide, AugMix, AutoAugment]
  erasing: [0, 1]
  input: [pil, tensor, tv_tensor]
exclude:
  - {device: cuda, input: pil}
files: transforms_common.py
tolerance: {atol: 0.04}  # two levels of 255, after Normalize
setup: |
  from torchvision import transforms
  from torchvision.transforms import v2
  from transforms_common import IMAGENET, random_image, to_float

  image = random_image(input, 400, 500, device)

  def pipeline_of(api):
      return api.Compose([
          api.RandomResizedCrop(224, antialias=True),
          api.RandomHorizontalFlip(p=1),
          *([] if policy == "none" else [getattr(api, policy)()]),
          *to_float(api, input),
          api.Normalize(**IMAGENET),
          api.RandomErasing(p=erasing),
      ])
variants:
  stable:
    setup: pipeline = pipeline_of(transforms)
    stmt: pipeline(image)
    when: input != "tv_tensor"
  v2:
    setup: pipeline = pipeline_of(v2)
    stmt: pipeline(image)
