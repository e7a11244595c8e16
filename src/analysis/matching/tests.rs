use super::{Likeness::*, *};

fn likeness(needle: &str, text: &str) -> Option<Likeness> {
    Needle::new(needle).find(&Text::new(text)).filter(Hit::is_sure).map(|hit| hit.likeness)
}

/// `texts` are parted by " | ".
#[track_caller]
fn check(needle: &str, expected: Option<Likeness>, texts: &str) {
    let wrong = texts.split(" | ").map(|text| (text, likeness(needle, text)));
    let wrong: Vec<_> = wrong.filter(|(_, found)| *found != expected).collect();
    assert_eq!(wrong, [], "{needle} should be {expected:?}");
}

#[test]
fn a_figure_is_found_however_it_is_written() {
    check("48,213", Some(Exact), "48,213 | is 48,213. | 48,213, then | €48,213EUR | EUR48,213");
    check("48,213", Some(Exact), "148,213 or 48,213 | 2024,48,213 | **48,213** | Q3 48,213");
    check(
        "48,213",
        Some(Exact),
        "412 48,213 | 总额为48,213，其中 | 48,213¹ | 2023-48,213 | (48,213)",
    );
    let spellings = "48213 | 48 213 | 48.213,00 | 48\u{202f}213 | 48'213 | 48_213 | 48,213.00 | \
        48213.0 | ４８，２１３ | ４８２１３ | ٤٨٢١٣ | 48.213 | 48.213k | 4万8213 | 四万八千二百一十三 | \
        4.8213万 | {\"n\":48213,\"m\":1} | total:\\n48213 | 48{,}213 | 48\\u00a0213 | 48&nbsp;213";
    check("48,213", Some(Equivalent), spellings);
    spellings.split(" | ").take(15).for_each(|it| check(it, Some(Equivalent), "it is 48,213 now"));
    check("1.2 million", Some(Equivalent), "1,200,000 | $1.2M | 120万 | 1,2 Mio. | 12,00,000");
    check("35,000", Some(Equivalent), "3万5,000円");
    check("$48,213,000", Some(Similar), "(in thousands of USD) 48,213");
    check("48,213.50", Some(Similar), "amount_cents: 4821350");
    check("42", Some(Equivalent), "forty-two | 42.0 | 四十二");
}

#[test]
fn a_figure_is_not_found_in_another() {
    check("48,213", None, "148,213 | 48,2130 | 48,213.5 | 1,48,213 | 48,213,000, or so | 482.13");
    check("48,213", None, "0.48213 | 2 048 213 | 48 213 000 | a48213f | 48,231 | 48.213,5");
    check("12,450", None, "id,qty,price\n7,12,450 | 12.450 a litre, and a fee of 2.50");
    check("1,500", None, "1.5 | 15 | 1,500,000");
    check("1.2 million", None, "1.2 billion | 12 million");
    check("1.2.3", None, "1.2.30 | 1.2 | 11.2.3");
    check("-4,500", Some(Similar), "4,500");
    check("1.2 million", Some(Similar), "in millions: 1.2");
}

#[test]
fn a_cell_of_a_row_is_a_figure_of_its_own() {
    check("450.75", Some(Exact), "north,12,450.75 | 2024-03-17,450.75 | 17,450.75,3 | 450.75,120");
    check("450.75", Some(Exact), "12,450.75,north | 09:30,450.75 | [12,450.75] | a,b\n12,450.75");
    check("450.75", None, "a total of 12,450.75, then");
}

#[test]
fn a_date_is_found_in_any_spelling() {
    let spellings = "17 March 2024 | March 17th, 2024 | 17.03.2024 | 3/17/2024 | 17/3/24 | \
        17-Mar-2024 | 2024年3月17日 | 17. März 2024 | 17 de marzo de 2024 | 2024/03/17 | \
        the 17th of March, 2024 | Mar. 17 2024 | 2024년 3월 17일";
    check("2024-03-17", Some(Equivalent), spellings);
    spellings
        .split(" | ")
        .for_each(|it| check(it, Some(Equivalent), "on the 2024-03-17T10:00:00Z"));
    check("2024-03-17", None, "2024-03-18 | 17 March 2023 | 17 May 2024 | March 2024 | 3 17 2024");
    check("5 April 2026", None, "from 25/03/2026 to 04/05/2026");
    check("5 April 2026", Some(Similar), "04/05/2026");
    check("March 5, 2026", Some(Equivalent), "1772720527");
    check("March 17", Some(Equivalent), "2024-03-17");
    check("2024-03-17", Some(Similar), "March 17");
    check("12,450", Some(Exact), "March 12,450");
    check("2024", Some(Exact), "17 March 2024 | 2024-03-17");
}

#[test]
fn a_link_is_found_by_where_it_leads() {
    let link = "https://example.com/a%20b?x=1&y=2";
    check(link, Some(Exact), &format!("[see]({link}) | <{link}> | at {link}. | \"{link}\""));
    check(link, Some(Equivalent), "http://www.Example.com/a%20b?x=1&amp;y=2#top");
    check("https://example.com/a", None, "https://example.com/a/b | https://example.com/ab");
    check("example.com/a", Some(Exact), "https://example.com/a");
}

#[test]
fn words_are_found_whatever_their_case_spacing_markup_and_form() {
    let spellings = "the CAFÉ  is\nclosed | The **café** is _closed_ | the cafe\u{301} is closed | \
        the caf\\u00e9 is\\nclosed | the ｃａｆé is closed";
    check("The café is closed.", Some(Equivalent), spellings);
    check("cat", None, "category");
    check("仓库已关闭", Some(Exact), "利兹的仓库已关闭了");
    check(
        "한국어",
        Some(Equivalent),
        "\u{1112}\u{1161}\u{11ab}\u{1100}\u{116e}\u{11a8}\u{110b}\u{1165}를",
    );
    check("✓", Some(Exact), "done ✓");
}

#[test]
fn a_reworded_sentence_is_similar_unless_it_says_something_else() {
    let sentence = "The Leeds warehouse shut down after flooding in March";
    check(sentence, Some(Similar), "News. Floods closed our warehouse in Leeds in March. More.");
    check(
        sentence,
        None,
        "The Leeds office hired in May | The Leeds warehouse did not shut in March",
    );
    check("Revenue rose sharply in the north", None, "Revenue fell sharply in the north");
    check("Globex acquired Acme in the spring", None, "Acme acquired Globex in the spring");
    check(
        "Pagination is unsupported for old projects",
        Some(Similar),
        "We do not support pagination for old projects",
    );
    check("The new chief is Anna Schmidt", None, "The new chief is Anna Schultz");
    check("The claim was not approved by the board", Some(Similar), "The board rejected the claim");
    check("利兹仓库因洪水关闭", Some(Similar), "由于洪水，利兹仓库已经关闭");
    check("Refunds came to 48,213 in all", Some(Similar), "Total: 48213");
    check("48,213 EUR", Some(Equivalent), "€48213");
}

#[test]
fn a_selection_is_parted_at_its_clauses_and_values() {
    let text = Text::new("Q3 is off. Sales were 412,550 EUR and refunds -48,231 EUR, from 5 to 7.");
    let found: Vec<_> = parts(&text).into_iter().map(|range| &text.raw[range]).collect();
    assert_eq!(found, ["Q3 is off", "Sales were 412,550 EUR", "refunds -48,231 EUR", "5", "7"]);
}

#[test]
fn claims_are_the_telling_values_and_long_quotations_outside_code() {
    let text = Text::new(
        "1. In 2024 Q3, 3 of 100 shops made $75, 12% or 48,213 on 3 May 2024 (https://a.org/1234).\n\
         HTTP 413, \"Net 30\" and she said “we will never close this shop… ever”\n```\nport = 8080\n```",
    );
    let found: Vec<_> = claims(&text, true)
        .into_iter()
        .filter(|it| !it.is_minor)
        .map(|it| &text.raw[it.range])
        .collect();
    let link = "https://a.org/1234";
    assert_eq!(found, ["75", "12%", "48,213", "3 May 2024", link, "we will never close this shop"]);
}

#[test]
fn the_nearest_value_tells_a_slip_from_a_sum_or_an_invention() {
    let shown = Text::new(
        "July 31 14,870\nAugust 44 19,126\nSeptember 29 14,217\nDue 2024-03-17\n\
         Open refund claims: 7,305\nhttps://example.com/reports/q3-2024",
    );
    for (written, relation, from) in [
        ("19,162", Relation::Miscopied, "19,126"),
        ("191,260", Relation::Miscopied, "19,126"),
        ("1,926", Relation::Miscopied, "19,126"),
        ("19,100", Relation::Rounded, "19,126"),
        ("19k", Relation::Rounded, "19,126"),
        ("33,996", Relation::Computed, "14,870 + 19,126"),
        ("28.6%", Relation::Computed, "(19,126 − 14,870) ÷ 14,870"),
        ("48,213", Relation::Computed, "the sum of 3 figures, from 14,870 to 14,217"),
        ("Open refund claims are 9,981", Relation::Altered, "7,305"),
        ("17 March 2025", Relation::Miscopied, "2024-03-17"),
        (
            "https://example.com/reports/q4-2024",
            Relation::Miscopied,
            "https://example.com/reports/q3-2024",
        ),
        ("87,660", Relation::Computed, "7,305 × 12"),
        ("30 April 2024", Relation::Computed, "2024-03-17 + 44 days"),
        ("77,001", Relation::Unsourced, ""),
    ] {
        let near = nearest(&Needle::new(written), &[&shown], &Text::default());
        let place = near.place.map(|(_, range)| shown.raw[range].to_owned());
        let found = (near.relation, place.or(near.working).unwrap_or_default());
        assert_eq!(found, (relation, from.into()), "{written}");
    }
}

#[test]
fn any_text_can_be_searched_and_holds_its_own_pieces() {
    let pieces: Vec<_> = "0|1|12|345|2024|,|.|-|:|/| |\n|\\|\\u00e9|\\ud83d|**|&amp;|é|e\u{301}|İ|ß|ﬃ|½|万|十|月|，|。|\
        한|ก|k|t|march|twenty|http://|(|)|\"|“|[|]|%|$|…|\u{200b}|🙂|not|9999999999"
        .split('|')
        .collect();
    let mut random = fastrand::Rng::with_seed(5);
    let mut text = |most| {
        (0..random.usize(1..most)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>()
    };
    for _ in 0..20_000 {
        check_any(&Text::new(text(24)), &Needle::new(&text(4)));
    }
}

fn check_any(whole: &Text, needle: &Needle) {
    needle.find_all(whole).iter().for_each(|hit| drop(whole.excerpt(&hit.range)));
    nearest(needle, &[whole], whole);
    claims(whole, true).iter().for_each(|claim| drop(claim.needle(whole)));
    parts(whole).into_iter().for_each(|range| drop(Needle::within(whole, range)));
    drop((whole.words(), whole.keys(false).count()));
    let raw = whole.raw.trim();
    assert!(raw.is_empty() || Needle::verbatim(&whole.raw).is_in(raw), "{:?}", whole.raw);
}

/// A fuzzer found these.
#[test]
fn a_figure_after_a_link_or_a_code_that_ends_in_digits_stands_alone() {
    check("131", Some(Exact), "https://a.org/5 131 rows | ab01-18 131 | a___1 131");
    for text in [
        "http://+.tp:5 131/ 8",
        "4048-03-18 O +b01-18 201w Abc15",
        "17 May 20220www.5 220www",
        "66___2 mi6____1 213억, 2",
    ] {
        check_any(&Text::new(text), &Needle::new("48,213"));
    }
}

#[test]
fn damaged_prose_can_be_searched_and_holds_itself() {
    let texts = "Refunds were 48,213.50 EUR on 17 March 2026, up 2.5%. | 总额为4万8213元，2026年3月17日。 | \
        {\"n\":-48213,\"u\":\"https://a.org/x?y=1\\n\"} | “A quotation of **several** words” cost $1.2M &amp; 1 200,5 €";
    crate::scramble::each(&Vec::from_iter(texts.split(" | ").map(Vec::from)), |bytes| {
        check_any(&Text::new(String::from_utf8_lossy(bytes)), &Needle::new("48,213"))
    });
}
