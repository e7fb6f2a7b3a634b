"""Invented names and filler. Changing a word changes every draw, so raise `drawing.VERSION` with it."""

import re


def _words(text: str) -> list[str]:
    return re.split(r"\s*,\s*", text.strip())


FIRST_NAMES = _words("""
    Abena, Adil, Aiko, Alma, Amara, Anders, Anika, Arjun, Beatriz, Bogdan, Bruno, Camille, Chidi, Clara, Dalia,
    Darius, Deepa, Diego, Edith, Elif, Emeka, Esther, Farid, Fiona, Freya, Gideon, Greta, Hamid, Hana, Hugo, Idris,
    Ines, Ingrid, Ivan, Jamal, Joanna, Jonas, Kavita, Kenji, Kofi, Laila, Lars, Leonie, Lucia, Malik, Marta, Mateo,
    Meilin, Nadia, Niamh, Nikhil, Noor, Olga, Oscar, Paolo, Priya, Rafael, Rosa, Samir, Signe, Tariq, Thea, Viktor,
    Yusuf""")
# A surname, a company or a place is a stem and an ending, which gives enough of them for a long list.
STEMS = _words("""
    Ains, Alder, Ash, Bam, Beck, Birk, Black, Brad, Bram, Brem, Cald, Carn, Chad, Clay, Cran, Dal, Dray, Dun, Eller,
    Elm, Fair, Farn, Fen, Gars, Glen, Green, Had, Hal, Hart, Haw, Hol, Ing, Kel, Ken, Kirk, Lang, Lind, Lock, Mar,
    Mel, Mor, Nether, Nor, Oak, Orms, Pem, Pen, Quar, Rad, Red, Roth, Sal, Sel, Stan, Thorn, Tol, Ul, Wad, War, Wen,
    Whit, Wil, Wyn, Yar""")
SURNAME_ENDINGS = _words("""
    berg, bourne, brook, bury, by, combe, cott, court, croft, dale, den, field, ford, gate, grave, ham, hurst, land,
    ley, low, man, more, ner, quist, ridge, shaw, son, stead, ton, well, wick, worth""")
PLACE_ENDINGS = _words("haven, mouth, port, bridge, minster, chester, pool, moor, fell, marsh, cliff, thwaite")
COMPANY_ENDINGS = _words("ex, ora, ica, ium, ara, evo, ova, isto")
TRADES = _words("Supplies, Foods, Logistics, Textiles, Tools, Media, Plastics, Labs, Trading, Packaging")

# A line of filler is one phrase from each list. None names a record or gives an instruction that a task could meet.
FILLER = {
    "notes": [
        _words("""
            The facilities team, The reception staff, A working group, The social committee, The training lead,
            The newsletter's editor, A visiting colleague, The morning shift, The safety representative,
            The new apprentice, The office manager, One of the volunteers"""),
        _words("""
            talked through, collected comments on, gave a short update on, took another look at, shared some notes on,
            answered questions about, summed up the survey on, showed photographs of, heard two views on,
            drew up a sketch for"""),
        _words("""
            the layout of the kitchen, the signs in the stairwell, the summer picnic, the bicycle shelter,
            the plants in the lobby, the recycling bins, the lighting in the corridor, the first aid course,
            the noticeboard, the choice of coffee, the lunchtime walks, the colour of the meeting room,
            the book exchange, the welcome pack"""),
        _words("""
            and nobody had anything to add., and the general feeling was positive., but opinions were mixed.,
            and there will be more to say next time., and thanked those who had helped., as had been suggested before.,
            which took longer than planned., and a summary will go round in due course., with little change to note.,
            and several people offered to help."""),
    ],
    "log": [
        _words("INFO, DEBUG, TRACE"),
        _words("""
            scheduler:, cache:, metrics:, indexer:, thumbnailer:, heartbeat:, janitor:, profiler:, resolver:,
            spooler:, sampler:, watcher:"""),
        _words("""
            finished a routine sweep of, refreshed its view of, compacted, counted the entries in, rotated,
            took a sample from, woke up and scanned, renewed its lease on"""),
        _words("""
            the temporary folder, the font table, the idle pool, the local buffer, the icon store, the spare queue,
            the locale list, the timer wheel, the scratch area, the help index"""),
        _words("""
            with nothing to do, in the usual time, and went back to sleep, on the first attempt, as scheduled,
            with no change, ahead of the next tick, at low priority"""),
    ],
}
