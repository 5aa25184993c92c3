usable_isas: tuple[str, ...]
isa: str
