//! Every random choice is recorded in a tree. Shrinking edits the tree and generates again from it, so each smaller
//! query is as valid as the first. Choice 0 is always the simplest, and a missing choice counts as 0.

use fastrand::Rng;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choices {
    /// What this part generated. A part can stand in for another of its kind.
    kind: &'static str,
    values: Vec<usize>,
    parts: Vec<Choices>,
}

impl Choices {
    /// Simpler trees, the boldest first.
    pub fn simplifications(&self) -> Vec<Self> {
        let mut simpler = vec![Self { kind: self.kind, ..Self::default() }];
        self.collect_descendants(self.kind, &mut simpler);
        for (position, &value) in self.values.iter().enumerate().filter(|(_, value)| **value > 0) {
            for lower in [0, value - 1].into_iter().take(value.min(2)) {
                simpler.push(self.edited(|tree| tree.values[position] = lower));
            }
        }
        for (position, part) in self.parts.iter().enumerate() {
            simpler.push(self.edited(|tree| drop(tree.parts.remove(position))));
            simpler
                .extend(part.simplifications().into_iter().map(|new| self.edited(|tree| tree.parts[position] = new)));
        }
        simpler
    }

    fn collect_descendants(&self, kind: &str, found: &mut Vec<Self>) {
        for part in &self.parts {
            if part.kind == kind {
                found.push(part.clone());
            }
            part.collect_descendants(kind, found);
        }
    }

    fn edited(&self, edit: impl FnOnce(&mut Self)) -> Self {
        let mut copy = self.clone();
        edit(&mut copy);
        copy
    }
}

/// Makes choices, at random or from an earlier tree, and records them.
#[derive(Default)]
pub struct Chooser {
    rng: Option<Rng>,
    given: Choices,
    made: Choices,
}

impl Chooser {
    pub fn random(seed: u64) -> Self {
        Self { rng: Some(Rng::with_seed(seed)), ..Self::default() }
    }

    pub fn replaying(given: Choices) -> Self {
        Self { given, ..Self::default() }
    }

    /// A position in `weights`, never one of weight zero.
    pub fn weighted(&mut self, weights: &[usize]) -> usize {
        let position = match &mut self.rng {
            Some(rng) => {
                let ticket = rng.usize(..weights.iter().sum::<usize>());
                let totals = weights.iter().scan(0, |total, weight| {
                    *total += weight;
                    Some(*total)
                });
                totals.take_while(|total| *total <= ticket).count()
            }
            None => {
                let given = self.given.values.get(self.made.values.len()).map_or(0, |value| value % weights.len());
                (given..weights.len()).chain(0..given).find(|position| weights[*position] > 0).unwrap_or(0)
            }
        };
        self.made.values.push(position);
        position
    }

    /// A chooser for the next part. Hand it back through `finish_part`.
    pub fn begin_part(&mut self, kind: &'static str) -> Self {
        Self {
            rng: self.rng.as_mut().map(Rng::fork),
            given: self.given.parts.get(self.made.parts.len()).cloned().unwrap_or_default(),
            made: Choices { kind, ..Choices::default() },
        }
    }

    pub fn finish_part(&mut self, part: Self) {
        self.made.parts.push(part.made);
    }

    /// A chooser that repeats the part just finished.
    pub fn repeat_last_part(&self) -> Self {
        let parts = self.made.parts.last().cloned().into_iter().collect();
        Self::replaying(Choices { parts, ..Choices::default() })
    }

    pub fn into_choices(self) -> Choices {
        self.made
    }
}

/// Shrinks greedily. `generate` gives what a tree makes and its size; `fails` is asked about smaller ones only.
pub fn shrink<T>(
    start: Choices,
    generate: impl Fn(Chooser) -> (T, usize, Choices),
    mut fails: impl FnMut(&T) -> bool,
) -> T {
    let (mut best, mut size, mut choices) = generate(Chooser::replaying(start));
    // After a success, go on from the same place: what came before has just been tried.
    let mut resume = 0;
    loop {
        let mut candidates: Vec<_> = choices.simplifications().into_iter().enumerate().collect();
        let first = resume.min(candidates.len());
        candidates.rotate_left(first);
        let smaller = candidates
            .into_iter()
            .map(|(position, candidate)| (position, generate(Chooser::replaying(candidate))))
            .find(|(_, (made, made_size, _))| *made_size < size && fails(made));
        match smaller {
            Some(found) => (resume, (best, size, choices)) = found,
            None => return best,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digits(mut chooser: Chooser) -> (Vec<usize>, usize, Choices) {
        let mut digits = Vec::new();
        while chooser.weighted(&[1, 50]) == 1 {
            let mut part = chooser.begin_part("digit");
            digits.push(part.weighted(&[1; 10]));
            chooser.finish_part(part);
        }
        let size = digits.iter().map(|digit| digit + 1).sum();
        (digits, size, chooser.into_choices())
    }

    #[test]
    fn a_failure_shrinks_to_its_cause() {
        let fails = |digits: &Vec<usize>| digits.iter().any(|digit| *digit >= 7);
        let (first, _, choices) = digits(Chooser::random(3));
        assert!(first.len() > 5 && fails(&first), "{first:?}");
        assert_eq!(digits(Chooser::replaying(choices.clone())).0, first);
        assert_eq!(shrink(choices, digits, fails), [7]);
    }
}
