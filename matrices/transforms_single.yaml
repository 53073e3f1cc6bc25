# For any other transform or arguments: --set 'transform=GaussianBlur(5, sigma=2)'
name: Single transforms
axes:
  transform: [Resize, RandomResizedCrop, RandomHorizontalFlip, RandomErasing, ColorJitter, Normalize]
  input: [pil, tensor, tv_tensor]
exclude:
  - {device: cuda, input: pil}
label: "{transform} {input}"
files: transforms_common.py
tolerance:
  uint8: {atol: 1}
setup: |
  from torchvision import transforms
  from torchvision.transforms import v2
  from transforms_common import IMAGENET, random_image, to_float, to_tensor

  image = random_image(input, 400, 500, device)
  usual_arguments = {
      "Resize": "((224, 224), antialias=True)",
      "RandomResizedCrop": "(224, antialias=True)",
      "RandomHorizontalFlip": "(p=1)",
      "RandomErasing": "(p=1)",
      "ColorJitter": "(0.4, 0.4, 0.4, 0.1)",
      "Normalize": "(**IMAGENET)",
  }

  def pipeline_of(api):
      call = transform if "(" in transform else transform + usual_arguments.get(transform, "()")
      step = eval(call, {**vars(api), "IMAGENET": IMAGENET, "torch": torch})
      convert = {"Normalize": to_float, "RandomErasing": to_tensor}.get(type(step).__name__)
      return api.Compose([*convert(api, input), step]) if convert else step
variants:
  stable:
    setup: pipeline = pipeline_of(transforms)
    stmt: pipeline(image)
    when: input != "tv_tensor"
  v2:
    setup: pipeline = pipeline_of(v2)
    stmt: pipeline(image)
