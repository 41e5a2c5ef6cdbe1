"""The piece of a text that best shows why it was found."""

from greenroom.storage.knowledge.search.postings import WordPostings
from greenroom.storage.knowledge.search.words import located_words, read_question

LENGTH, LEAD = 240, 40  # In characters: of the piece, and of what precedes its first mark.
MOST_MARKS = 1000


def excerpt(text: str, query: str) -> str:
    located = list(located_words(text))
    vocabulary = WordPostings()
    vocabulary.add(0, (word for word, _, _ in located))
    question = read_question(query)
    wanted = {
        form for word in question.words for form in vocabulary.forms(word, question.languages)
    }
    marks = sorted((start, end, word) for word, start, end in located if word in wanted)
    del marks[MOST_MARKS:]

    def variety(first: int) -> int:
        near = marks[first : first + LENGTH // 4]
        return len({word for _, end, word in near if end <= marks[first][0] + LENGTH - LEAD})

    anchor = marks[max(range(len(marks)), key=variety)][0] if marks else 0
    begin = 0 if anchor <= LEAD else text.find(" ", anchor - LEAD, anchor) + 1 or anchor - LEAD
    stop = begin + LENGTH
    if stop < len(text):
        stop = max(text.rfind(" ", stop - LEAD, stop), 0) or stop
    pieces, done = ["…" if begin else ""], begin
    for start, end, _ in marks:
        if start >= begin and done < end <= stop:
            pieces += [text[done:start], "<mark>", text[max(start, done) : end], "</mark>"]
            done = end
    pieces += [text[done:stop], "…" if stop < len(text) else ""]
    return "".join(pieces).replace("</mark><mark>", "")
