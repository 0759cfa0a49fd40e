-- Each is run by Spark and by deltasplit. `t` is the table of edge values. The order counts if a query ends in ORDER BY.

-- Aggregates
SELECT count(*), count(int1), count(DISTINCT text1), count(DISTINCT small1, bool1), count_if(bool1) FROM t;
SELECT small1, sum(int1), avg(int1), min(int1), max(int1), sum(byte1), sum(DISTINCT short1) FROM t GROUP BY small1;
SELECT sum(long1) FROM t WHERE long1 > 0 /* fails */;
SELECT bool1, sum(money1), avg(money1), min(wide1), max(huge1), avg(DISTINCT money2) FROM t GROUP BY 1;
SELECT sum(huge1) FROM t WHERE huge1 > 0 /* fails */;
SELECT sum(wide1), avg(wide1) FROM t WHERE wide1 BETWEEN -100 AND 100;
SELECT sum(int1), avg(money1), min(text1), count(*), collect_list(id) FROM t WHERE id < 0;
SELECT small1, min(float1), max(double1), min(text1), max(bytes1), min(date1), max(ts1), max(ntz1), min(bool1) FROM t WHERE double1 <> 0 AND float1 <> 0 GROUP BY ALL;
SELECT double1, count(*) FROM t GROUP BY double1;
SELECT DISTINCT float1 FROM t;
SELECT double1 - double2, count(*), count_if(double1 - double2 > 0) FROM t GROUP BY 1;
SELECT count(DISTINCT double1), count(DISTINCT reals1), count(DISTINCT struct1) FROM t;
SELECT ints1, struct1, count(*) FROM t GROUP BY ints1, struct1;
SELECT small1, min(ints1), max(struct1), max_by(text1, id), min_by(money1, id) FROM t GROUP BY small1;
SELECT small1, bool_and(bool1), bool_or(bool2), bit_and(int1), bit_or(long1), bit_xor(byte1) FROM t GROUP BY small1;
SELECT bool1, round(stddev(small1), 9), round(var_pop(small1), 9), round(corr(small1, small2), 9), round(covar_samp(small1, id), 9), median(small1), percentile(id, 0.25) FROM t GROUP BY bool1;
SELECT id, stddev(small1), var_samp(small1), var_pop(small1) FROM t WHERE id < 20 GROUP BY id;
SELECT small1, sort_array(collect_list(byte1)), sort_array(collect_set(text1)) FROM t GROUP BY small1;
SELECT small1, sum(id) FILTER (WHERE bool1), count(*) FILTER (WHERE text1 > 'a'), avg(money1) FILTER (WHERE bool2) FROM t GROUP BY small1;
SELECT year(date1) AS y, count(*) AS n FROM t GROUP BY y HAVING n > 30 ORDER BY y;
SELECT small1 + 1, sum(id) AS id FROM t GROUP BY small1 + 1 HAVING sum(id) > 5000 ORDER BY 2 DESC;
SELECT small1, bool1, count(*), grouping(small1) FROM t GROUP BY ROLLUP (small1, bool1);
SELECT bool1, bool2, sum(small1) FROM t GROUP BY CUBE (bool1, bool2);
SELECT small1, bool1, sum(small1) FROM t GROUP BY GROUPING SETS ((small1), (bool1), ());
SELECT small1, text1 FROM t GROUP BY small1 /* fails */;
SELECT DISTINCT map1 FROM t /* fails */;
SELECT 1 FROM t HAVING count(*) > 1;
SELECT sum(numeral1) FROM t WHERE numeral1 IN ('1', '1.5', '1e3');

-- Order and limits
SELECT id, double1 FROM t ORDER BY double1, id;
SELECT id, float1 FROM t ORDER BY float1 DESC, id LIMIT 150;
SELECT id FROM t ORDER BY double1 * -1, double2 - double1, id;
SELECT id, text1 FROM t ORDER BY text1 DESC NULLS FIRST, id LIMIT 100 OFFSET 10;
SELECT id FROM t ORDER BY ints1, struct1 DESC, reals1, id;
SELECT bytes1, wide1, ts1, id FROM t ORDER BY ALL;
SELECT DISTINCT small1 FROM t ORDER BY small1 DESC;
SELECT count(*) FROM (SELECT * FROM t LIMIT 7);
SELECT id FROM t LIMIT 0;

-- Joins
SELECT a.id, b.id FROM t a JOIN t b ON a.double1 = b.double2 WHERE a.id < 40;
SELECT a.id, b.id FROM t a JOIN t b ON a.int1 = b.long1 AND a.id < b.id - 350;
SELECT a.id, b.id FROM t a LEFT JOIN t b ON a.text1 = b.text2 AND b.id < 10;
SELECT a.id, b.id FROM (SELECT * FROM t WHERE id < 30) a RIGHT JOIN t b ON a.money1 = b.wide1;
SELECT a.id, b.id FROM (SELECT * FROM t WHERE id < 30) a FULL JOIN (SELECT * FROM t WHERE id > 380) b ON a.date1 = b.ts1;
SELECT a.id, b.id FROM t a JOIN t b ON a.small1 <=> b.small2 WHERE a.id < 30 AND b.id < 30;
SELECT a.id, b.id FROM t a JOIN t b ON a.struct1 = b.struct2 AND a.ints1 = b.ints2 WHERE a.id < 30;
SELECT id FROM t a LEFT SEMI JOIN (SELECT small1 FROM t WHERE id < 3) b ON a.small2 = b.small1;
SELECT id FROM t a LEFT ANTI JOIN (SELECT small1 FROM t WHERE id < 9) b ON a.small2 = b.small1;
SELECT * FROM (SELECT id, small1 FROM t WHERE id < 9) a FULL JOIN (SELECT id, text1 FROM t WHERE id BETWEEN 5 AND 12) b USING (id);
SELECT * FROM (SELECT id, small1 FROM t WHERE id < 9) a NATURAL JOIN (SELECT text1, id FROM t) b;
SELECT count(*) FROM t a, t b, t c WHERE a.small1 = b.small2 AND b.id = c.id AND c.bool1;
SELECT count(*), sum(a.id) FROM t a JOIN t b ON a.id BETWEEN b.id - 1 AND b.id + 1;
SELECT count(*) FROM t a CROSS JOIN range(3);
SELECT id FROM t a JOIN t b ON a.id = b.id /* fails */;

-- Subqueries and sets
SELECT id FROM t WHERE small1 IN (SELECT small2 FROM t WHERE id < 4);
SELECT id FROM t WHERE small1 NOT IN (SELECT small2 FROM t WHERE id < 4);
SELECT id FROM t WHERE small1 NOT IN (SELECT small2 FROM t);
SELECT id FROM t WHERE small1 NOT IN (SELECT small2 FROM t WHERE id < 0);
SELECT id FROM t WHERE bool1 OR small1 NOT IN (SELECT small2 FROM t WHERE id < 30);
SELECT id FROM t a WHERE small1 NOT IN (SELECT small2 FROM t b WHERE b.text1 = a.text1);
SELECT id, coalesce(small1 IN (SELECT small2 FROM t WHERE id < 4), false) FROM t;
SELECT id FROM t a WHERE EXISTS (SELECT 1 FROM t b WHERE b.id = a.id + 1 AND b.small1 > a.small1);
SELECT id FROM t a WHERE NOT EXISTS (SELECT * FROM t b WHERE b.text1 = a.text2 AND b.id < 20) OR id = 3;
SELECT id, (SELECT max(id) FROM t) - id FROM t WHERE id > (SELECT avg(id) FROM t);
SELECT id, (SELECT count(*) FROM t b WHERE b.small1 = a.id) FROM t a WHERE id < 20;
SELECT id, (SELECT sum(b.id) FROM t b WHERE b.small1 = a.id) FROM t a WHERE id < 20;
SELECT id, (SELECT collect_list(b.id) FROM t b WHERE b.id = a.id + 395) FROM t a WHERE id < 9;
SELECT (SELECT id FROM t) /* fails */;
SELECT (SELECT id FROM t WHERE id < 0);
WITH a AS (SELECT small1 AS k, count(*) AS n FROM t GROUP BY 1), b (m) AS (SELECT max(n) FROM a) SELECT k FROM a, b WHERE n = m;
SELECT int1 FROM t UNION SELECT money1 FROM t;
SELECT text1, id FROM t WHERE id < 5 UNION ALL SELECT 'x', 2.5 UNION ALL SELECT NULL, NULL;
SELECT small1, bool1 FROM t INTERSECT SELECT small2, bool2 FROM t WHERE id < 20;
SELECT small1 FROM t INTERSECT ALL SELECT small2 FROM t WHERE id < 50;
SELECT double1 FROM t EXCEPT SELECT double2 FROM t WHERE id < 9;
SELECT small1 FROM t EXCEPT ALL SELECT small2 FROM t;
SELECT id FROM t WHERE id < 3 UNION ALL SELECT small1 FROM t WHERE id < 3 ORDER BY id DESC;
SELECT * FROM VALUES (1, 'a'), (2.5, NULL) AS v (n, s);

-- Windows
SELECT id, row_number() OVER (PARTITION BY small1 ORDER BY id DESC), rank() OVER (ORDER BY text1), dense_rank() OVER (ORDER BY double1 DESC) FROM t;
SELECT id, percent_rank() OVER w, cume_dist() OVER w FROM t WINDOW w AS (PARTITION BY bool1 ORDER BY small1);
SELECT id, ntile(7) OVER (ORDER BY id), lag(text1) OVER (ORDER BY id), lead(int1, 2, -1) OVER (ORDER BY id) FROM t;
SELECT id, sum(money1) OVER (ORDER BY id ROWS BETWEEN 2 PRECEDING AND CURRENT ROW), avg(small1) OVER (PARTITION BY bool1), count(*) OVER () FROM t;
SELECT id, sum(id) OVER (ORDER BY small1), max(text1) OVER (ORDER BY small1 RANGE BETWEEN 1 PRECEDING AND 2 FOLLOWING) FROM t;
SELECT id, first_value(text1) IGNORE NULLS OVER w, last(int1, true) OVER w, nth_value(id, 2) OVER w FROM t WINDOW w AS (PARTITION BY small1 ORDER BY id);
SELECT id, count(*) OVER (ORDER BY ts1 RANGE BETWEEN INTERVAL 400 DAYS PRECEDING AND CURRENT ROW) FROM t WHERE year(ts1) BETWEEN 1900 AND 2100;
SELECT id, sum(double1) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND CURRENT ROW) FROM t;
SELECT id, count(*) OVER (PARTITION BY double1) FROM t;
SELECT id, round(avg(float1) OVER w, 3), round(stddev(small1) OVER w, 9), collect_list(text1) OVER w, bit_or(int1) OVER w, min(double1 + 1) OVER w, max_by(id, id) OVER w FROM t WINDOW w AS (ORDER BY id ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING);
SELECT small1, sum(id), rank() OVER (ORDER BY sum(id)) FROM t GROUP BY small1;

-- Nested values, names, and what may not be evaluated
SELECT id, explode(ints1) FROM t;
SELECT id, k, v FROM t LATERAL VIEW OUTER explode(map1) m AS k, v;
SELECT id, posexplode_outer(texts1) FROM t;
SELECT id, a, b FROM t LATERAL VIEW inline(array(struct1, struct2)) s;
SELECT struct1.*, STRUCT2.A, t.struct2.b FROM t WHERE struct1.a = 1;
SELECT * EXCEPT (small1) FROM (SELECT id, small1, text1 FROM t);
SELECT id + 1 AS a, a * 2 AS b, `ID` FROM t;
SELECT id FROM t WHERE small1 <> 0 AND id / small1 > 50;
SELECT id, small1 = 0 OR id % small1 = 1, CASE WHEN small1 <> 0 THEN id DIV small1 END, if(id < 0, 1 / 0, 1) FROM t;
SELECT id / small1, id / small1 + 1 FROM t WHERE small1 <> 0;
SELECT CAST(numeral1 AS INT) FROM (SELECT * FROM t WHERE numeral1 RLIKE '^[0-9]{1,3}$') WHERE CAST(numeral1 AS INT) > 5;
SELECT id FROM t WHERE year(ts1) = 2025 OR CAST(ntz1 AS DATE) = '2024-02-29' OR year(date1) < 1970;
SELECT id FROM t WHERE double1 > 1e308 OR float1 = 0 OR float2 = 0.1 OR double2 IN (double('nan'), -0.0);
SELECT id FROM t WHERE byte1 < 300 AND long1 > 2.5 AND NOT money1 = 1.255 AND date1 < TIMESTAMP '2025-03-30 00:00:01';
SELECT id FROM t WHERE double1 = double2 OR float1 > float2;
SELECT id FROM t WHERE NOT (small1 IN (1, 2, NULL)) OR text1 NOT LIKE '_%';

-- Subqueries that DataFusion cannot make joins of, and orders that aggregates keep
SELECT id, (SELECT count(*) FROM t b WHERE b.id < a.id AND b.small1 = a.small1) FROM t a;
SELECT id, (SELECT text1 FROM t b WHERE b.id = a.id + 1) FROM t a;
SELECT id, (SELECT b.id FROM t b WHERE b.small1 = a.small1) FROM t a /* fails */;
SELECT id, (SELECT b.id FROM t b WHERE b.small1 = a.small1 ORDER BY b.id DESC LIMIT 1) FROM t a;
SELECT id, (SELECT count(*) FROM t b WHERE b.small1 % 2 = a.id AND a.id > 0) FROM t a;
SELECT id, (SELECT count(*) + 1 FROM t b WHERE lower(b.text1) = a.text1 OR b.id = a.small1) FROM t a;
SELECT id, (SELECT max(b.id) FROM t b JOIN t c ON c.id = b.id + 1 WHERE c.id < a.id) FROM (SELECT * FROM t ORDER BY id LIMIT 9) a;
SELECT id FROM t a WHERE small1 NOT IN (SELECT b.small1 FROM t b WHERE b.id < a.id ORDER BY b.id DESC LIMIT 2);
SELECT id FROM t a WHERE EXISTS (SELECT 1 FROM t b WHERE b.id > a.id AND b.small1 = a.small1 GROUP BY b.small1 HAVING count(*) > 3);
SELECT sum(if(small1 IN (SELECT 1), 1, 0)), count_if(EXISTS (SELECT 1 FROM t b WHERE b.id = a.small1)) FROM t a;
SELECT collect_list(id), first(id), last(small1), listagg(text1, '|') FROM (SELECT id, small1, text1 FROM t ORDER BY id % 7, id DESC);
SELECT collect_list(x) FROM (SELECT x FROM VALUES (array(1)), (NULL), (array(CAST(NULL AS INT))) v(x) ORDER BY x NULLS LAST);
SELECT count(DISTINCT *), max(hash(*)), min(to_json(struct(*))), max(struct(v.*)) FROM (SELECT small1, byte1 FROM t) v;
SELECT small1, count(DISTINCT text1) FROM t GROUP BY 1;
SELECT avg(DISTINCT small1), sum(DISTINCT small1), percentile(id, array(0.25, 0.5)) FROM t;
SELECT 1 FROM t HAVING true;
SELECT abs(small1) AS small1, count(*) FROM t GROUP BY abs(small1) HAVING small1 = 1;
SELECT DISTINCT small1 FROM t ORDER BY small1 + 1;
SELECT id, text1 LIKE ANY ('a%', '%b'), text1 NOT LIKE ANY ('a%', '_%') FROM t;
SELECT sequence(DATE '2025-01-31', DATE '2025-05-30', INTERVAL 1 MONTH), sequence(DATE '2025-01-31', DATE '2025-01-01', INTERVAL -7 DAYS), sequence(TIMESTAMP '2025-01-01', TIMESTAMP '2025-01-02', INTERVAL 8 HOURS);
SELECT id, to_json(struct(wide1, money1, 0.0000001234, -0.000001)) FROM t;
