"""The functions that take a model in any form, and so lie above everything that can give one."""
