"""A Hypothesis strategy for damaged files."""

from hypothesis import strategies as st


@st.composite
def damaged(draw, text):
    junk = st.sampled_from(["", " ", "\n", "0", "-1", "nan", "1e999", "9" * 30, "null", "[]", '"', "²"]) | st.text(
        max_size=3
    )
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(junk) + text[at + draw(st.sampled_from([0, 1, 3, 8, 10**6])) :]
    return text
