"""Pictures and volumes, with a module for each format. Only `tensors` needs torch."""
