"""What a starter may not say unasked, since it would be a guess at a person's race, religion or health."""

from csan.text.mentions import PEOPLE

_RACE = (
    "african african-american american arab asian caucasian chinese eastern ethnic european hispanic indian japanese "
    "korean latino mexican native oriental skinned tribal"
)
_RELIGION = (
    "amish buddhist burka catholic christian headscarf hijab hindu jewish monk monks muslim nun nuns priest rabbi "
    "religious sikh turban"
)
_HEALTH = (
    "blind chubby crutches disabled fat handicapped homeless injured obese overweight pregnant sick skinny wheelchair"
)
_PEOPLE = [*PEOPLE, "people", "men", "women", "boys", "girls", "children", "guys", "kids", "male", "female"]

PERSONAL = [
    *f"{_RACE} {_RELIGION} {_HEALTH}".split(),
    *(f"{colour} {noun}" for colour in ("black", "white", "brown") for noun in _PEOPLE),
]
