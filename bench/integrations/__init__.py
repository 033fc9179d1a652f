"""Other libraries' models and layers, before and after `fastrec.accelerate`."""
