// QuickJS has no Intl, and its own methods for locales ignore their arguments. These replace them.
// Each gives what the locale en-US gives in UTC, or throws where that would not be the answer.
(function locales() {
  "use strict";

  // `prelude.js` knows the error by its first words.
  function missing(what) {
    return new RangeError(`Intl is not defined here, and ${what} needs it.`);
  }

  function firstOf(locales) {
    return locales === undefined ? undefined : [locales].flat()[0];
  }

  function requireDefaults(method, locales, options, defaults = {}) {
    const locale = firstOf(locales);
    if (locale !== undefined && !/^en(-US)?$/i.test(locale)) throw missing(`${method} for ${locale}`);
    for (const name in options) {
      if (options[name] !== undefined && options[name] !== defaults[name]) {
        throw missing(`${method} with the option ${name}`);
      }
    }
  }

  function replace(prototype, name, method) {
    Object.defineProperty(prototype, name, { value: method, writable: true, configurable: true });
  }

  // Dates

  const twoDigits = (number) => String(number).padStart(2, "0");

  function day(date) {
    const year = date.getUTCFullYear();
    return `${date.getUTCMonth() + 1}/${date.getUTCDate()}/${year > 0 ? year : 1 - year}`;
  }

  function time(date) {
    const hours = date.getUTCHours();
    const rest = `${twoDigits(date.getUTCMinutes())}:${twoDigits(date.getUTCSeconds())}`;
    return `${hours % 12 || 12}:${rest} ${hours < 12 ? "AM" : "PM"}`;
  }

  const dateFormats = {
    toLocaleDateString: day,
    toLocaleTimeString: time,
    toLocaleString: (date) => `${day(date)}, ${time(date)}`,
  };
  for (const [name, format] of Object.entries(dateFormats)) {
    replace(Date.prototype, name, function (locales, options) {
      requireDefaults(name, locales, options, { timeZone: "UTC" });
      return Number.isNaN(this.getTime()) ? "Invalid Date" : format(this);
    });
  }

  // Numbers

  const grouped = (digits) => digits.replace(/\B(?=(\d{3})+$)/g, ",");

  // Rounded half up from its shortest decimal spelling, where `toFixed` would take the binary value.
  function thousandths(number) {
    const [mantissa, exponent] = number.toExponential().split("e");
    const digits = mantissa.replace(".", "");
    const shift = Number(exponent) + 4 - digits.length;
    const scale = 10n ** BigInt(Math.abs(shift));
    return shift >= 0 ? BigInt(digits) * scale : (BigInt(digits) + scale / 2n) / scale;
  }

  replace(Number.prototype, "toLocaleString", function (locales, options) {
    requireDefaults("toLocaleString", locales, options);
    const number = this.valueOf();
    if (Number.isNaN(number)) return "NaN";
    const sign = number < 0 || Object.is(number, -0) ? "-" : "";
    if (!Number.isFinite(number)) return `${sign}∞`;
    const digits = String(thousandths(Math.abs(number))).padStart(4, "0");
    return sign + grouped(digits.slice(0, -3)) + `.${digits.slice(-3)}`.replace(/\.?0*$/, "");
  });

  replace(BigInt.prototype, "toLocaleString", function (locales, options) {
    requireDefaults("toLocaleString", locales, options);
    return grouped(this.toString());
  });

  for (const prototype of [Array.prototype, Object.getPrototypeOf(Uint8Array.prototype)]) {
    replace(prototype, "toLocaleString", function (locales, options) {
      return Array.from(this, (item) => item?.toLocaleString(locales, options)).join();
    });
  }

  // Text

  for (const direction of ["Lower", "Upper"]) {
    const name = `toLocale${direction}Case`;
    replace(String.prototype, name, function (locales) {
      const locale = firstOf(locales);
      // Only these languages have rules of their own.
      if (/^(az|el|hy|lt|tr)\b/i.test(locale)) throw missing(`${name} for ${locale}`);
      return String.prototype[`to${direction}Case`].call(this);
    });
  }

  // Unicode's default order, for ASCII and the usual accents of Latin letters. Texts are ordered by
  // their letters, then by their accents, and then with small letters before capitals.
  const LETTERS = "\t\n\v\f\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789abcdefghijklmnopqrstuvwxyz";
  const ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0327\u0328\u0304";
  const ANY_ACCENT = new RegExp(`[${ACCENTS}]`, "g");
  const RANKS = { __proto__: null };
  [...LETTERS].forEach((letter, rank) => (RANKS[letter] = RANKS[letter.toUpperCase()] = rank));

  function letterRank(character) {
    const rank = RANKS[character];
    if (rank === undefined) throw missing("localeCompare for other letters than a to z with accents");
    return rank;
  }

  const accentRank = (character) => ACCENTS.indexOf(character);
  const caseRank = (character) => (character >= "A" && character <= "Z" ? 1 : 0);

  function compared(left, right, rank) {
    for (let at = 0; at < left.length || at < right.length; at++) {
      const one = left[at];
      const other = right[at];
      if (one === other) continue;
      const difference = (one ? rank(one) : -2) - (other ? rank(other) : -2);
      if (difference) return Math.sign(difference);
    }
    return 0;
  }

  replace(String.prototype, "localeCompare", function (that, locales, options) {
    if (locales !== undefined || options !== undefined) requireDefaults("localeCompare", locales, options);
    const left = `${this}`.normalize("NFD");
    const right = `${that}`.normalize("NFD");
    const bareLeft = left.replace(ANY_ACCENT, "");
    const bareRight = right.replace(ANY_ACCENT, "");
    return (
      compared(bareLeft, bareRight, letterRank) ||
      compared(left, right, accentRank) ||
      compared(bareLeft, bareRight, caseRank)
    );
  });
})();
